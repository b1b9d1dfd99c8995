"""Stores a list of spans as a tree whose nodes are found by their digests.

Where a branch ends depends on its last child, not on its place in the list. So two lists that differ in one
place, even at the start, share every node but those on the way to that place. A node counts its parents and
the lists whose root it is, and goes when the count reaches 0.
"""

import base64
import functools
import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import msgspec
from sqlalchemy import Executable, bindparam
from sqlmodel import col, delete, insert, select, update

from app.store.orm import Query, among
from app.store.sharing.spans import Label, Span
from app.store.tables import NodeRow
from app.store.tx import Row, Tx
from app.values.base import Value, dumps, dumps_text
from app.values.messages import Entry

_USUAL_CHILDREN = 12
_MOST_CHILDREN = 48


class _Leaf(Value, array_like=True, tag=True):
    writer: str
    generation: int
    start: int
    stop: int
    labelled: int


class _Branch(Value, array_like=True):
    children: tuple[int, ...]
    label: Label | None = None


_branch = msgspec.json.Decoder(_Branch).decode


def digest_of(data: bytes | memoryview) -> str:
    """Return the first 120 bits of SHA-256. Stored rows are found by it, so it cannot change."""
    return base64.b64encode(hashlib.sha256(data).digest()[:15]).decode()


def digest_of_entry(entry: Entry) -> str:
    return digest_of(b"%b %d %b" % (entry.role.encode(), entry.tokens, entry.fragment))


def put(tx: Tx, spans: Sequence[Span]) -> int:
    """Store the nodes that are new, and return the root, which gains a use."""
    uses: Counter[int] = Counter()
    leaves = [_Leaf(s.writer, s.generation, s.start, s.stop, int(s.label is not None)) for s in spans]
    ids = iter(_stored(tx, leaves, uses))
    groups = [(label, [next(ids) for _ in group]) for label, group in groupby(spans, lambda s: s.label)]

    labelled = [(label, group) for label, group in groups if label]
    tops = _roots(tx, [group for _, group in labelled], uses)
    labels = [_Branch((top,), label) for (label, _), top in zip(labelled, tops, strict=True)]
    ids = iter(_stored(tx, labels, uses))
    parts = [node for label, group in groups for node in ([next(ids)] if label else group)]

    [root] = _roots(tx, [parts], uses)
    uses[root] += 1
    _count(tx, uses, +1)
    return root


def read(tx: Tx, roots: Sequence[int]) -> list[list[Span]]:
    """Return the spans of each tree, in order, with one statement for each level."""
    nodes: dict[int, Row] = {}
    wanted = set(roots)
    while wanted:
        level = tx.orm.rows(_by_id(tx.sqlite), {"ids": list(wanted)})
        for row in level:
            nodes[row["id"]] = row | {"branch": row["branch"] and _branch(row["branch"])}
        below = (branch.children for row in level if (branch := nodes[row["id"]]["branch"]))
        wanted = {child for children in below for child in children if child not in nodes}
    return [list(_spans(nodes, root)) for root in roots]


def release(tx: Tx, roots: Sequence[int]) -> set[tuple[str, int]]:
    """Take a use from each root. Return the writer and generation of each span that is deleted."""
    freed, lost = set(), Counter(roots)
    while lost:
        _count(tx, lost, -1)
        unused = delete(NodeRow).filter_by(uses=0).where(tx.orm.among(NodeRow.id, list(lost)))
        gone = tx.orm.rows(unused.returning(NodeRow))
        freed |= {(row["writer"], row["generation"]) for row in gone if row["writer"]}
        lost = Counter(child for row in gone if row["branch"] for child in _branch(row["branch"]).children)
    return freed


@functools.cache  # these four statements run for each level of a tree, and take longer to build than to run
def _by_id(sqlite: bool) -> Query:
    return select(NodeRow).where(among(NodeRow.id, sqlite, "ids"))


@functools.cache
def _by_digest(sqlite: bool) -> Query:
    found = select(NodeRow.digest, NodeRow.id).where(among(NodeRow.digest, sqlite, "digests"))
    return found.order_by(col(NodeRow.id).desc())


@functools.cache
def _adding() -> Executable:
    return insert(NodeRow).returning(col(NodeRow.digest), col(NodeRow.id))


@functools.cache
def _counting(sqlite: bool) -> Executable:
    uses = col(NodeRow.uses) + bindparam("amount")
    return update(NodeRow).where(among(NodeRow.id, sqlite, "ids")).values(uses=uses)


def _spans(nodes: dict[int, Row], root: int) -> Iterator[Span]:
    number, current = 0, None
    stack: list[tuple[int, Label | None]] = [(root, None)]
    while stack:
        node, label = stack.pop()
        if (row := nodes.get(node)) is None:  # the session was erased while it was being read
            return
        if branch := row["branch"]:
            stack += [(child, branch.label or label) for child in reversed(branch.children)]
            continue
        if label is None or label != current:
            number, current = label.number if label else row["start"], label
        yield Span(row["writer"], row["generation"], row["start"], row["stop"], number, label, node)
        number += row["stop"] - row["start"]


def _roots(tx: Tx, levels: list[list[int]], uses: Counter[int]) -> list[int]:
    """Put branches over each list of nodes, a level at a time, until one node is left of each."""
    while any(len(level) > 1 for level in levels):
        cut = [_cut(level) for level in levels]
        ids = iter(_stored(tx, [_Branch(part) for parts in cut for part in parts if len(part) > 1], uses))
        levels = [[next(ids) if len(part) > 1 else part[0] for part in parts] for parts in cut]
    return [root for [root] in levels]


def _cut(level: list[int]) -> list[tuple[int, ...]]:
    parts, start = [], 0
    for stop, node in enumerate(level, 1):
        chosen = stop - start > 1 and zlib.crc32(b"%d" % node) % _USUAL_CHILDREN == 0
        if chosen or stop - start == _MOST_CHILDREN or stop == len(level):
            parts.append(tuple(level[start:stop]))
            start = stop
    return parts


def _stored(tx: Tx, nodes: Sequence[_Leaf | _Branch], uses: Counter[int]) -> list[int]:
    """Store the new nodes and return every id. A race may insert one twice, but makes no replica wait."""
    if not nodes:
        return []
    digests = [digest_of(dumps(node)) for node in nodes]
    ids = {row["digest"]: row["id"] for row in tx.orm.rows(_by_digest(tx.sqlite), {"digests": digests})}
    new = []
    for digest, node in dict(zip(digests, nodes, strict=True)).items():
        if digest in ids:
            continue
        if isinstance(node, _Leaf):
            new.append({"digest": digest, **msgspec.structs.asdict(node)})
        else:
            new.append({"digest": digest, "branch": dumps_text(node)})
            uses.update(node.children)
    if new:
        ids |= {row["digest"]: row["id"] for row in tx.orm.rows(_adding(), new)}
    return [ids[digest] for digest in digests]


def _count(tx: Tx, uses: Counter[int], sign: int) -> None:
    tx.orm.lock_in_order(NodeRow.id, list(uses))
    by_amount = defaultdict(list)
    for node, amount in uses.items():
        by_amount[sign * amount].append(node)
    for amount, ids in by_amount.items():
        tx.orm.run(_counting(tx.sqlite), {"ids": ids, "amount": amount})

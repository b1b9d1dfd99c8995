"""Writes a log or a transcript as rows of its own and references to others, and reads the references."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

from sqlalchemy import BigInteger, Select, Text, bindparam
from sqlalchemy.orm import aliased
from sqlmodel import JSON, case, cast, col, func, literal, literal_column, select, text

from app.store.orm import Query, among
from app.store.sharing import pieces, trees
from app.store.sharing.spans import END, ENTRIES, TRANSCRIPT, Label, Span, Table, joined, table_of
from app.store.tables import MessageRow, NodeRow, SessionRow, ShareRow
from app.store.tx import Row, Tx
from app.values.base import dumps_text

_WORTH_SHARING = 400
"""Shorter content takes less room than a reference to it."""
_USUAL_TURN = 8
"""A turn with more rows than this is likely to bring a client's copy of a history."""
_LOCKS = 0x7368

_Place = tuple[str, int, int]
"""A row's writer, generation and number."""


def lock(tx: Tx, session_id: str, *, erasing: bool = False) -> None:
    """Keep erasures in the session's tenant apart from writes that refer to rows. SQLite has one writer."""
    if not tx.sqlite:
        function = func.pg_advisory_xact_lock if erasing else func.pg_advisory_xact_lock_shared
        tx.orm.values(
            select(function(_LOCKS, func.hashtext(SessionRow.tenant))).where(SessionRow.id == session_id)
        )


def append(tx: Tx, session_id: str, generation: int, rows: Sequence[Row]) -> None:
    """Add a turn's rows. They are nearly always new, so one statement both checks that and writes a row.

    Each row has its table's columns, its place, its digest, and as `long` the stretches to keep as pieces.
    The session's row must be locked.
    """
    table, owner = table_of(generation), {"session_id": session_id, "generation": generation}
    if len(rows) > _USUAL_TURN or any(table.size(row) >= pieces.LEAST_BYTES for row in rows):
        write(tx, session_id, generation, rows)
        return
    checked = [row | owner | {"as_is": table.size(row) < _WORTH_SHARING} for row in rows]
    if tx.assume(len(rows), tx.run_many(_insert(table), checked).count) < len(rows):
        written = set(_own_places(tx, session_id, generation, rows[0][table.place], END))
        write(tx, session_id, generation, [row for row in rows if row[table.place] not in written])


def write(tx: Tx, session_id: str, generation: int, rows: Sequence[Row]) -> None:
    """Add rows as `append` does, where the tenant is likely to have them: in an import or a rewrite."""
    if not rows:
        return
    table, owner = table_of(generation), {"session_id": session_id, "generation": generation}
    lock(tx, session_id)
    [tenant] = tx.orm.all(select(SessionRow.tenant).filter_by(id=session_id))
    wanted = {"tenant": tenant, "digests": dumps_text(list({row["digest"] for row in rows}))}
    new, spans = _divide(table, rows, tx.orm.rows(_finding(table, tx.sqlite), wanted))
    new = [row | owner | {"tenant": tenant} for row in new]
    for row in new:
        if row["long"]:
            row[table.large], row["pieces"] = pieces.taken_out(tx, tenant, row[table.large], row["long"])
    tx.orm.add_many(table.model, ["tenant", *table.written], new)
    _refer(tx, session_id, generation, spans)


def copy(tx: Tx, source: str, target: str, generation: int, stop: int) -> int:
    """Start a list with references to the rows of `source` before `stop`, and return their number."""
    lock(tx, target)
    own = [Span(source, generation, at, at + 1, at) for at in _own_places(tx, source, generation, 0, stop)]
    spans = joined(sorted(own + referred(tx, source, generation, 0, stop), key=attrgetter("number")))
    _refer(tx, target, generation, spans)
    return sum(span.size for span in spans)


def referred(
    tx: Tx, session_id: str, generation: int, low: int, high: int, *, rewound: bool = False
) -> list[Span]:
    """Return the list's spans, in order, with numbers from `low` to just before `high`."""
    wanted = {"id": session_id, "generation": generation, "low": low, "high": high}
    shares = tx.orm.rows(_shares(rewound), wanted)
    found = zip(shares, trees.read(tx, [share["root"] for share in shares]), strict=True)
    parts = (span.within(low, min(high, share["stop"])) for share, spans in found for span in spans)
    return [part for part in parts if part.size > 0]


def rows_of(tx: Tx, table: Table, spans: Sequence[Span], like: Query) -> Iterator[Row]:
    """Yield the spans' rows as their list shows them, with the columns of the constant query `like`."""
    by_bounds = defaultdict(list)
    for span in spans:
        by_bounds[(span.start, span.stop) if span.clipped else (0, END)].append(span.node)
    stored: dict[tuple[int, int], Row] = {}
    for (low, high), ids in by_bounds.items():
        rows = tx.orm.rows(_of_nodes(table, like, tx.sqlite), {"ids": ids, "low": low, "high": high})
        stored |= {(row["id"], row[table.place]): row for row in rows}
    for span in spans:
        label = {"turn_id": span.label.turn_id, "created_at": span.label.created_at} if span.label else {}
        for number, place in enumerate(range(span.start, span.stop), span.number):
            if row := stored.get((span.node, place)):
                yield row | label | {table.place: number}


def _own_places(tx: Tx, session_id: str, generation: int, low: int, high: int) -> list[int]:
    table = table_of(generation)
    place, shown = getattr(table.model, table.place), generation != TRANSCRIPT or MessageRow.rewound == 0
    return tx.orm.values(
        select(place).where(table.in_list(session_id, generation), place >= low, place < high, shown)
    )


def _refer(tx: Tx, session_id: str, generation: int, spans: Sequence[Span]) -> None:
    """Add the spans to a list. `lock` must have been held since they were found."""
    if spans:
        start, stop, root = spans[0].number, spans[-1].number + spans[-1].size, trees.put(tx, spans)
        tx.orm.add(
            ShareRow(
                session_id=session_id, generation=generation, start=start, stop=stop, shown=stop, root=root
            )
        )


@functools.cache  # this query and the next take longer to build than to run
def _shares(rewound: bool) -> Query:
    end = col(ShareRow.stop if rewound else ShareRow.shown)
    return (
        select(ShareRow.root, end.label("stop"))
        .filter_by(session_id=bindparam("id"), generation=bindparam("generation"))
        .where(ShareRow.start < bindparam("high"), end > bindparam("low"), end > ShareRow.start)
        .order_by(col(ShareRow.start))
    )


@functools.cache
def _of_nodes(table: Table, like: Query, sqlite: bool) -> Query:
    """Select rows through their nodes, since an erasure may have renamed the writer after a span was read."""
    at = getattr(table.model, table.place)
    low, high = (bindparam(name, type_=BigInteger) for name in ("low", "high"))
    return Select(col(NodeRow.id), *like.selected_columns).where(
        among(NodeRow.id, sqlite, "ids"),
        table.in_list(NodeRow.writer, NodeRow.generation),
        at >= case((col(NodeRow.start) > low, NodeRow.start), else_=low),
        at < case((col(NodeRow.stop) < high, NodeRow.stop), else_=high),
    )


@functools.cache
def _insert(table: Table) -> str:
    """Return SQL that inserts a row unless the tenant has it already. `as_is` skips that check.

    A regenerated turn's input is such a row. A session that shares nothing repeats no other's turns, so it
    skips the check too.
    """
    name, columns = table.model.__tablename__, table.written
    return f"""INSERT INTO {name} (tenant, {", ".join(columns)})
               SELECT tenant, {", ".join(f":{each}" for each in columns)} FROM sessions
               WHERE id = :session_id AND (
                   :as_is OR NOT EXISTS (SELECT 1 FROM shares WHERE session_id = :session_id)
                   OR NOT EXISTS (
                       SELECT 1 FROM {name} WHERE digest = :digest AND tenant = sessions.tenant))"""


@functools.cache  # its aliases take milliseconds to build
def _finding(table: Table, sqlite: bool) -> Query:
    """Select one row of a `tenant` for each of the JSON list `digests`, with the digest of the next row."""
    listed = bindparam("digests", type_=Text)
    if sqlite:
        address, wanted = "rowid", func.json_each(listed)
    else:
        address, wanted = "ctid", func.json_array_elements_text(cast(listed, JSON))
    digest = wanted.table_valued("value").c.value
    one, found, later = (aliased(table.model, name=name) for name in ("one", "found", "later"))
    first = (
        select(text(f"one.{address}")).where(one.digest == digest, one.tenant == bindparam("tenant")).limit(1)
    )
    place, generation = getattr(found, table.place), getattr(found, "generation", literal(TRANSCRIPT))
    following = select(later.digest).where(
        table.in_list(found.session_id, generation, later), getattr(later, table.place) == place + 1
    )
    columns: list[Any] = [
        found.digest,
        found.session_id,
        generation.label("generation"),
        place.label("place"),
    ]
    columns.append(following.label("following"))
    firsts = select(first.scalar_subquery()).select_from(digest.table)
    return Select(*columns).where(literal_column(f"found.{address}").in_(firsts))


def _divide(table: Table, rows: Sequence[Row], found: list[Row]) -> tuple[list[Row], list[Span]]:
    """Return the rows to write, and the spans that stand for the others."""
    new, spans = [], []
    for stretch in _stretches(table, rows, found):
        first, source = stretch[0]
        if source is None or sum(table.size(row) for row, _ in stretch) < _WORTH_SHARING:
            new += [row for row, _ in stretch]
            continue
        places = list(enumerate((place for _, place in stretch if place), first[table.place]))
        # An entry has no turn or time, so one that keeps its number needs no label.
        is_unchanged = table is ENTRIES and all(number == at for number, (_, _, at) in places)
        label = None if is_unchanged else Label(places[0][0], first.get("turn_id"), first.get("created_at"))
        spans += joined(
            Span(writer, generation, at, at + 1, number, label) for number, (writer, generation, at) in places
        )
    return new, spans


def _stretches(table: Table, rows: Sequence[Row], found: list[Row]) -> list[list[tuple[Row, _Place | None]]]:
    """Pair each row with a place that has its content, and group the neighbours that can share a label."""
    places: dict[str, _Place] = {r["digest"]: (r["session_id"], r["generation"], r["place"]) for r in found}
    following = {places[row["digest"]]: row["following"] for row in found}
    stretches: list[list[tuple[Row, _Place | None]]] = []
    last, last_key = None, None
    for index, row in enumerate(rows):
        # Of the many rows that say "OK", the next one makes the span longer.
        goes_on = last is not None and following.get(last) == row["digest"]
        last = (last[0], last[1], last[2] + 1) if last and goes_on else places.get(row["digest"])
        key = (last is None, row[table.place] - index, row.get("turn_id"), row.get("created_at"))
        if key != last_key:
            stretches.append([])
        stretches[-1].append((row, last))
        last_key = key
    return stretches

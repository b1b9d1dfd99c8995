"""Writes model calls to the ledger, and replaces the estimates among them."""

from typing import Any

import msgspec
from sqlmodel import and_, case, col, delete, func, literal_column, or_, select, update

from app.store.tables import CallRow
from app.store.tx import Tx
from app.values.base import Value, dumps_text
from app.values.calls import Mode, Purpose, Usage
from app.values.parity import Excerpt, Verdict
from app.values.shapes import Shape
from app.values.turns import LedgerEntry

FIGURES = ("input_tokens", "cached_tokens", "cache_write_tokens", "output_tokens", "cost_usd")
_ESTIMATED = col(CallRow.estimated) == literal_column("1")
"""A partial index serves only a condition that is written out."""
IS_WARMING = col(CallRow.purpose) == literal_column("'warm'")
OF_A_TURN = or_(col(CallRow.purpose) == Purpose.TURN.value, and_(IS_WARMING, col(CallRow.followed) == 1))
"""A warming that a turn followed is a part of that turn: it met the turn's break, and paid for its prompt."""


class Detail(Value):
    """The `detail` column, which an uneventful call leaves null."""

    verdict: Verdict | None = None
    excerpt: Excerpt | None = None
    diagnostics: dict[str, Any] | None = None


_DETAIL, _MODE = msgspec.json.Decoder(Detail), msgspec.json.Decoder(Mode)
decode_shape = msgspec.msgpack.Decoder(Shape).decode


def decode_detail(column: str | None) -> Detail:
    return _DETAIL.decode(column or "{}")


def decode_mode(column: str | None) -> Mode:
    return _MODE.decode(column or "{}")


def book(tx: Tx, call: LedgerEntry, *, touched: bool) -> None:
    """Add a call to the ledger and to its session's totals.

    `touched` says that the call renewed the session's cache entry.
    """
    verdict = call.verdict
    exists = _add_to_session(tx, call.session_id, _session_share(call), call.at if touched else None)
    if not exists:  # erased while a side request was under way
        call = call.replace(
            session_id=None, turn_id=None, response_id=None, diagnostics=None, excerpt=None, shape=None
        )
    eventful = call.diagnostics is not None or (verdict is not None and (verdict.cause or verdict.rebuilt))
    tx.run(
        """INSERT INTO calls (session_id, turn_id, tenant, profile, version, epoch, purpose, model, at,
               input_tokens, cached_tokens, cache_write_tokens, output_tokens, cost_usd, uncached_cost_usd,
               prefix, cause, lost_tokens, lost_usd, response_id, detail, awaits_tool, client, estimated,
               ping_output_tokens, prompt_tokens, mode, shape, key, base_cost_usd)
           VALUES (:session_id, :turn_id, :tenant, :profile, :version, :epoch, :purpose, :model, :at,
               :input_tokens, :cached_tokens, :cache_write_tokens, :output_tokens, :cost_usd,
               :uncached_cost_usd, :prefix, :cause, :lost_tokens, :lost_usd, :response_id, :detail,
               :awaits_tool, :client, :estimated, :ping_output_tokens, :prompt_tokens, :mode, :shape,
               :key, :base_cost_usd)""",
        **msgspec.structs.asdict(call)
        | {
            "purpose": call.purpose.value,
            "awaits_tool": int(call.awaits_tool),
            "estimated": int(call.estimated),
            "shape": call.shape and msgspec.msgpack.encode(call.shape),
        },
        **_columns(call.usage),
        prefix=verdict and verdict.prefix,
        cause=verdict and verdict.cause and verdict.cause.value,
        lost_tokens=verdict and verdict.lost_tokens,
        detail=dumps_text(Detail(verdict, call.excerpt, call.diagnostics)) if eventful else None,
    )


def credit(tx: Tx, session_id: str, key: int, turn_id: str) -> None:
    """Give the warming with this key the turn that followed it."""
    warming = update(CallRow).filter_by(session_id=session_id, key=key)
    tx.orm.run(warming.values(turn_id=turn_id, followed=1))


def turn_sums(call: Any, counted: Any) -> dict[str, Any]:
    """Sum the input of a turn's `counted` calls, as if the turn had itself read what its warming did.

    `call` has the ledger's columns. What a warming had to read is not among the turn's cached tokens.
    """
    warming = call.purpose == Purpose.WARM.value
    cached = func.sum(call.cached_tokens - case((warming, call.input_tokens), else_=0)).filter(counted)
    return {
        "input_tokens": func.sum(call.input_tokens).filter(counted, ~warming),
        "cached_tokens": case((cached < 0, 0), else_=cached),
    }


def count_since(tx: Tx, at: float, most: int) -> int:
    """Count all profiles' calls since then, up to `most`. This reads only the index of times."""
    recent = select(CallRow.at).where(CallRow.at >= at).limit(most).subquery()
    return tx.orm.first(select(func.count()).select_from(recent)) or 0


def is_booked(tx: Tx, call: LedgerEntry) -> bool:
    return tx.orm.exists(CallRow, at=call.at, key=call.key)


def find_estimate(tx: Tx, key: int, *, lock: bool = False) -> LedgerEntry | None:
    """Return the call with this key, without its verdict, if its usage is still an estimate."""
    query = select(CallRow).filter_by(key=key).where(_ESTIMATED).limit(1)
    if (row := tx.orm.first(query.with_for_update() if lock else query)) is None:
        return None
    usage = Usage(
        row.input_tokens,
        row.cached_tokens,
        row.cache_write_tokens,
        row.output_tokens,
        row.cost_usd,
        mode=decode_mode(row.mode),
    )
    return LedgerEntry(
        *(row.session_id or "", row.turn_id, row.tenant, row.profile, row.version, row.epoch),
        *(Purpose(row.purpose), row.model, row.at, usage, row.uncached_cost_usd),
        estimated=True,
        key=key,
    )


def replace_estimate(tx: Tx, old: LedgerEntry, new: LedgerEntry | None) -> None:
    """Give an estimated call the figures of `new`, or delete it. Its session's totals follow."""
    share = _session_share(new) if new else Usage()
    difference = (share.cost_usd or 0) - (old.usage.cost_usd or 0)
    _add_to_session(tx, old.session_id, share.replace(cost_usd=difference or None), None)
    statement = (
        delete(CallRow)
        if new is None
        else update(CallRow).values(
            **_columns(new.usage), uncached_cost_usd=new.uncached_cost_usd, estimated=int(new.estimated)
        )
    )
    tx.orm.run(statement.filter_by(key=old.key).where(_ESTIMATED))


def _columns(usage: Usage) -> dict[str, Any]:
    return {name: getattr(usage, name) for name in FIGURES} | {
        "prompt_tokens": usage.prompt.input_tokens if usage.ends else None,
        "mode": None if usage.mode == Mode() else dumps_text(usage.mode),
    }


def _session_share(call: LedgerEntry) -> Usage:
    """An estimate adds only its cost, since a session's tokens are shown as the provider's own counts."""
    return Usage(cost_usd=call.usage.cost_usd) if call.estimated else call.usage


def _add_to_session(tx: Tx, session_id: str, usage: Usage, touched_at: float | None) -> bool:
    """Add to a session's totals, and return whether it exists."""
    # A slow side request may be booked after a later turn, and must not set `touched_at` back.
    changed = tx.run(
        """UPDATE sessions
           SET touched_at = CASE WHEN touched_at > :at THEN touched_at ELSE COALESCE(:at, touched_at) END,
               input_tokens = COALESCE(input_tokens + :input_tokens, input_tokens, :input_tokens),
               cached_tokens = COALESCE(cached_tokens + :cached_tokens, cached_tokens, :cached_tokens),
               cache_write_tokens = COALESCE(
                   cache_write_tokens + :cache_write_tokens, cache_write_tokens, :cache_write_tokens),
               output_tokens = COALESCE(output_tokens + :output_tokens, output_tokens, :output_tokens),
               cost_usd = COALESCE(cost_usd + :cost_usd, cost_usd, :cost_usd)
           WHERE id = :id""",
        id=session_id,
        at=touched_at,
        **usage.figures(),
    )
    return tx.assume(1, changed.count) > 0


def newest_verdict(tx: Tx, session_id: str) -> Verdict | None:
    """Return the verdict of the session's last call that has one, or None if that call was uneventful."""
    judged = select(CallRow.detail).filter_by(session_id=session_id).where(col(CallRow.prefix).is_not(None))
    detail = tx.orm.first(judged.order_by(col(CallRow.id).desc()).limit(1))
    return decode_detail(detail).verdict

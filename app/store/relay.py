"""Stores relayed conversations, and reads what their repairs' savings are worked out from."""

import zlib
from collections.abc import Callable
from typing import Any

import msgspec
from sqlmodel import col, delete, func, or_, select, update

from app.store.calls import decode_mode, decode_shape
from app.store.orm import NOW, as_value, given
from app.store.sessions import decode_state
from app.store.tables import CallRow, ErasedUserRow, GivenIdRow, RelayedRow, RepairSavingRow
from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.profile import Repair
from app.values.relay import Keys, LastRequest, Saving
from app.values.shapes import ShapedCall

MAX_CANDIDATES = 16
_ERASURE_LOCKS = 0x72656C61
_ERASURE_SECONDS = 86_400
_USER_BUCKETS = 2**20
"""Few enough that a row identifies nobody. A collision only leaves another user's call without a session."""

_decode = msgspec.msgpack.Decoder(LastRequest).decode


def count_call(tx: Tx, session_id: str, at: float, turns: int) -> float | None:
    """Lock the session and count a call. Return its `touched_at` or 0, or None if it is not open."""
    sql = (
        "UPDATE sessions SET updated_at = :at WHERE id = :id AND status = 'open' RETURNING state, touched_at"
    )
    if (row := tx.one(sql, id=session_id, at=at)) is None:
        return None
    state = decode_state(row["state"])
    counted = dumps_text(state.replace(turns=state.turns + turns))
    tx.run("UPDATE sessions SET state = :state WHERE id = :id", id=session_id, state=counted)
    return row["touched_at"] or 0.0


def is_open(tx: Tx, session_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM sessions WHERE id = :id AND status = 'open'", id=session_id))


def note_erasure(tx: Tx, tenant: str, user: str) -> None:
    """Tell the calls that are under way, on any replica, not to store a session for this user."""
    bucket = _lock_user(tx, tenant, user, func.pg_advisory_xact_lock)
    [now] = tx.orm.values(select(NOW))
    tx.orm.put(ErasedUserRow(bucket=bucket, at=now))
    tx.orm.run(delete(ErasedUserRow).where(col(ErasedUserRow.at) < now - _ERASURE_SECONDS))


def was_erased(tx: Tx, tenant: str, user: str, seconds: float) -> bool:
    """Return whether the user was erased in the last `seconds`. A new erasure waits for this transaction."""
    # The database's own clock dates both, since replicas' clocks may differ.
    [now] = tx.orm.values(select(NOW))
    bucket = _lock_user(tx, tenant, user, func.pg_advisory_xact_lock_shared)
    erased_at = tx.orm.first(select(ErasedUserRow.at).filter_by(bucket=bucket))
    return erased_at is not None and erased_at >= now - seconds


def _lock_user(tx: Tx, tenant: str, user: str, function: Callable[[int, int], Any]) -> int:
    """Lock the user's bucket and return it. SQLite has one writer, and needs no lock."""
    bucket = zlib.crc32(f"{tenant}\n{user}".encode(errors="replace")) % _USER_BUCKETS
    if not tx.sqlite:
        tx.orm.values(select(function(_ERASURE_LOCKS, bucket)))
    return bucket


def give(tx: Tx, rows: list[tuple[int, str]]) -> None:
    """Record that each tenant was given the id with that digest."""
    ids = [{"digest": digest, "tenant": tenant} for digest, tenant in sorted(rows)]
    tx.orm.rows(tx.orm.insert(GivenIdRow).on_conflict_do_nothing().returning(col(GivenIdRow.digest)), ids)


def owners(tx: Tx, keys: list[int]) -> list[tuple[int, str]]:
    return tx.orm.all(
        select(GivenIdRow.digest, GivenIdRow.tenant).where(tx.orm.among(GivenIdRow.digest, keys))
    )


def last_request(tx: Tx, session_id: str) -> LastRequest | None:
    stored = tx.value("SELECT last_request FROM relayed WHERE session_id = :id", id=session_id)
    return None if stored is None else _decode(stored)


def candidates(tx: Tx, tenant: str, probes: dict[str, list[int]]) -> dict[str, LastRequest]:
    """Return the newest conversations with any of these keys, by session. `probes` has fields of `Keys`."""
    found = {}
    for name, keys in probes.items():
        sql = f"""SELECT session_id, last_request FROM relayed WHERE {name}_key IN :keys
                      AND (SELECT tenant FROM sessions WHERE id = session_id) = :tenant
                  ORDER BY at DESC LIMIT :limit"""
        for row in tx.all(sql, keys=keys, tenant=tenant, limit=MAX_CANDIDATES) if keys else ():
            found[row["session_id"]] = _decode(row["last_request"])
    return found


def put(tx: Tx, session_id: str, last: LastRequest, keys: Keys) -> None:
    """Store a conversation's last request. Its `origin` key stays unless a new one is given."""
    tx.run(
        """INSERT INTO relayed (session_id, at, last_request, origin_key, history_key, tail_key, reply_key,
               response_key)
           VALUES (:id, :at, :last, :origin, :history, :tail, :reply, :response)
           ON CONFLICT (session_id) DO UPDATE SET at = excluded.at, last_request = excluded.last_request,
               origin_key = COALESCE(excluded.origin_key, relayed.origin_key),
               history_key = excluded.history_key, tail_key = excluded.tail_key,
               reply_key = excluded.reply_key, response_key = excluded.response_key""",
        id=session_id,
        at=last.baseline.at,
        last=msgspec.msgpack.encode(last),
        **msgspec.structs.asdict(keys),
    )


def revise(tx: Tx, session_id: str, last: LastRequest) -> None:
    tx.orm.run(
        update(RelayedRow).filter_by(session_id=session_id).values(last_request=msgspec.msgpack.encode(last))
    )


def shaped_calls(tx: Tx, profile: str | None, since: float, limit: int) -> list[ShapedCall]:
    """Return the newest relayed turns whose use of the cache is known, in the order of their booking."""
    size = func.coalesce(CallRow.prompt_tokens, CallRow.input_tokens)
    columns = CallRow.columns(
        "session_id", "profile", "client", "model", "mode", "at", "awaits_tool", "shape"
    )
    columns += CallRow.columns("ping_output_tokens", "prefix", "cause")
    columns += [
        size.label("input_tokens"),
        func.coalesce(CallRow.cached_tokens * (1 - col(CallRow.estimated)), 0).label("cached_tokens"),
        func.coalesce(CallRow.output_tokens, 0).label("output_tokens"),
    ]
    query = (
        select(*columns)
        .filter_by(**given(profile=profile))
        .where(col(CallRow.session_id).in_(select(RelayedRow.session_id).where(RelayedRow.at >= since)))
        .where(CallRow.at >= since, col(CallRow.shape).is_not(None), size > 0)
        .where(or_(col(CallRow.cached_tokens).is_not(None), CallRow.estimated == 1))
    )
    return [
        as_value({**row, "shape": decode_shape(row["shape"]), "mode": decode_mode(row["mode"])}, ShapedCall)
        for row in reversed(tx.orm.rows(query.order_by(col(CallRow.id).desc()).limit(limit)))
    ]


def stored_savings(tx: Tx, profile: str | None, start: float) -> list[Saving]:
    """Return the estimates that releases up to 0008 stored."""
    group = RepairSavingRow.columns("profile", "repair", "applied")
    sums = [func.sum(each) for each in RepairSavingRow.columns("calls", "tokens", "usd")]
    query = select(*group, *sums).where(RepairSavingRow.minute >= int(start // 60))
    rows = tx.orm.all(query.filter_by(**given(profile=profile)).group_by(*group).order_by(*group))
    return [
        Saving(name, None, (Repair(repair),), bool(on), int(calls), int(tokens), usd)
        for name, repair, on, calls, tokens, usd in rows
    ]

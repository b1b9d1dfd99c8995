"""Reads and writes epochs. Recording one changes no session."""

import msgspec
from sqlmodel import col, func, or_, select, update
from sqlmodel.sql.expression import SelectOfScalar

from app.store import counters, dues
from app.store.orm import as_value, given
from app.store.tables import EpochRow, SessionRow, VersionRow
from app.store.tx import Row, Tx
from app.values.base import dumps_text
from app.values.epochs import Epoch

_COUNTER = "epoch"


def _from_row(row: EpochRow) -> Epoch:
    decoded = {
        "estimate": row.estimate and msgspec.json.decode(row.estimate),
        "kept_settings": msgspec.json.decode(row.kept_settings or "[]"),
        "withdrawn": (row.withdrawn or "").split(),
    }
    return as_value(vars(row) | decoded, Epoch)


def _first(tx: Tx, query: SelectOfScalar[EpochRow]) -> Epoch | None:
    row = tx.orm.first(query.limit(1))
    return None if row is None else _from_row(row)


def _scope_of(profile: str) -> str:
    """Return the scope of a profile-wide epoch. The scope of one session's epoch is that session's id."""
    return f"/{profile}"


def lock(tx: Tx) -> int:
    """Hold the lock that orders all publishing until the commit, and return the newest epoch's number."""
    return counters.advance(tx, _COUNTER, by=0)


def next_number(tx: Tx) -> int:
    return counters.advance(tx, _COUNTER)


def insert(tx: Tx, epoch: Epoch, key: str | None) -> None:
    """Record an epoch, and take what it withdraws out of the columns by which earlier ones are counted."""
    for version in epoch.withdrawn:
        left = epoch.share if version == epoch.version else 0
        earlier = update(EpochRow).filter_by(profile=epoch.profile, version=version)
        tx.orm.run(earlier.where(col(EpochRow.standing_percent) > left).values(standing_percent=left))
        returning = update(EpochRow).filter_by(profile=epoch.profile, returns_to=version)
        tx.orm.run(returning.values(returns_to=epoch.returns_to))
    encoded: Row = {
        "mode": epoch.mode.value,
        "by_lineage": int(epoch.by_lineage),
        "spares_holders": int(epoch.spares_holders),
        "estimate": epoch.estimate and dumps_text(epoch.estimate),
        "kept_settings": dumps_text(epoch.kept_settings),
        "withdrawn": " ".join(epoch.withdrawn) or None,
        "standing_percent": epoch.share,
        "returns_to": epoch.returns_to if epoch.withdrawn else None,
    }
    scope = epoch.session_id or _scope_of(epoch.profile)
    tx.orm.add(EpochRow(scope=scope, idempotency_key=key, **msgspec.structs.asdict(epoch) | encoded))


def between(tx: Tx, profile: str, session_id: str, after: int, last: int) -> list[Epoch]:
    """Return the epochs of a session and of its profile, from after `after` to `last`, oldest first."""
    query = _of_scopes(profile, session_id, after).where(EpochRow.number <= last)
    return list(map(_from_row, tx.orm.all(query)))


def _of_scopes(profile: str, session_id: str | None, after: int) -> SelectOfScalar[EpochRow]:
    scopes = [_scope_of(profile), session_id or _scope_of(profile)]
    query = select(EpochRow).where(col(EpochRow.scope).in_(scopes), EpochRow.number > after)
    return query.order_by(col(EpochRow.number))


def find(tx: Tx, number: int) -> Epoch | None:
    return _first(tx, select(EpochRow).filter_by(number=number))


def by_key(tx: Tx, key: str) -> Epoch | None:
    return _first(tx, select(EpochRow).filter_by(idempotency_key=key))


def rollback_of(tx: Tx, first_epoch: int) -> Epoch | None:
    """Return the rollback of the rollout that began with this epoch."""
    return _first(tx, select(EpochRow).filter_by(rolls_back=first_epoch))


def making_stable(tx: Tx, profile: str, version: str) -> Epoch | None:
    """Return the newest refresh for everyone that put this version in the place of another."""
    query = select(EpochRow).filter_by(
        scope=_scope_of(profile), percent=100, rolls_back=None, version=version
    )
    query = query.where(col(EpochRow.previous_version).is_distinct_from(version))
    return _first(tx, query.order_by(col(EpochRow.number).desc()))


def superseding(tx: Tx, epoch: Epoch) -> Epoch | None:
    """Return the first later epoch that withdraws this one's version, or sends all its sessions elsewhere."""
    reaches = col(EpochRow.standing_percent) >= (epoch.share or 100)
    if epoch.session_id is not None:
        reaches = select(SessionRow.id).filter_by(id=epoch.session_id).where(dues.gives(EpochRow)).exists()
    replaces = reaches & col(EpochRow.mode).in_([epoch.mode.value, "next_turn", "when_cold", "append"])
    later = _of_scopes(epoch.profile, epoch.session_id, epoch.number).where(EpochRow.version != epoch.version)
    return _first(tx, later.where(replaces | col(EpochRow.withdrawn).contains(epoch.version)))


def page(tx: Tx, profile: str | None, before: int | None, limit: int) -> list[Epoch]:
    """Return a page of epochs, newest first."""
    query = (
        select(EpochRow).filter_by(**given(profile=profile)).where(before is None or EpochRow.number < before)
    )
    return list(map(_from_row, tx.orm.all(query.order_by(col(EpochRow.number).desc()).limit(limit))))


def last_within(tx: Tx, profile: str, version: str) -> int:
    """Return the number of the profile's newest epoch that published `version` or preceded it, or 0."""
    published_at = select(VersionRow.created_at).filter_by(profile=profile, id=version).scalar_subquery()
    query = select(func.max(EpochRow.number)).where(
        EpochRow.scope == _scope_of(profile),
        or_(EpochRow.version == version, published_at > EpochRow.created_at),
    )
    return tx.orm.first(query) or 0

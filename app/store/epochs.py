"""Epoch rows. Recording one touches no session."""

import msgspec

from app.store.tx import Row, Tx, matching
from app.values.base import dumps_text
from app.values.epochs import Epoch, Mode

_COLUMNS = """number, profile, session_id, version, previous_version, mode, percent, due_at, requested_by,
    created_at, sessions, estimate, kept_settings"""


def _from_row(row: Row) -> Epoch:
    estimate = row["estimate"] and msgspec.json.decode(row["estimate"])
    kept = msgspec.json.decode(row["kept_settings"] or "[]", type=tuple[str, ...])
    return Epoch(**row).replace(mode=Mode(row["mode"]), estimate=estimate, kept_settings=kept)


def _scope_of(profile: str) -> str:
    """The scope of a profile-wide epoch. That of a session's own is its id."""
    return f"/{profile}"


def advance(tx: Tx, by: int) -> int:
    """Lock the epoch counter, which orders all publishing, and return its new value."""
    number: int = tx.value(
        """INSERT INTO counters (name, value) VALUES ('epoch', :by)
           ON CONFLICT (name) DO UPDATE SET value = counters.value + :by RETURNING value""",
        by=by,
    )
    return number


def current(tx: Tx) -> int:
    return tx.value("SELECT value FROM counters WHERE name = 'epoch'") or 0


def insert(tx: Tx, epoch: Epoch, key: str | None) -> None:
    tx.run(
        f"""INSERT INTO epochs (scope, idempotency_key, {_COLUMNS})
            VALUES (:scope, :key, :number, :profile, :session_id, :version, :previous_version, :mode,
                :percent, :due_at, :requested_by, :created_at, :sessions, :estimate, :kept_settings)""",
        **msgspec.structs.asdict(epoch)
        | {
            "mode": epoch.mode.value,
            "estimate": epoch.estimate and dumps_text(epoch.estimate),
            "kept_settings": dumps_text(epoch.kept_settings),
        },
        key=key,
        scope=epoch.session_id or _scope_of(epoch.profile),
    )


def between(tx: Tx, profile: str, session_id: str, after: int, last: int) -> list[Epoch]:
    """The epochs of a session and of its profile, oldest first."""
    rows = tx.all(
        f"""SELECT {_COLUMNS} FROM epochs
            WHERE scope IN (:of_profile, :session_id) AND number > :after AND number <= :last
            ORDER BY number""",
        of_profile=_scope_of(profile),
        session_id=session_id,
        after=after,
        last=last,
    )
    return [_from_row(row) for row in rows]


def find(tx: Tx, number: int) -> Epoch | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM epochs WHERE number = :number", number=number)
    return None if row is None else _from_row(row)


def by_key(tx: Tx, key: str) -> Epoch | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM epochs WHERE idempotency_key = :key", key=key)
    return None if row is None else _from_row(row)


def last_for_all(tx: Tx, profile: str) -> Epoch | None:
    """The newest epoch that set the profile's default version."""
    sql = f"SELECT {_COLUMNS} FROM epochs WHERE scope = :scope AND percent = 100 ORDER BY number DESC LIMIT 1"
    row = tx.one(sql, scope=_scope_of(profile))
    return None if row is None else _from_row(row)


def superseding(tx: Tx, epoch: Epoch) -> Epoch | None:
    """The first later epoch that sends every session that this one was for to another version."""
    reach = "percent >= :percent"
    if epoch.session_id is not None:
        reach = "percent * 100 > 0.5 + (SELECT bucket FROM sessions WHERE id = :scope)"
    row = tx.one(
        f"""SELECT {_COLUMNS} FROM epochs
            WHERE scope IN (:of_profile, :scope) AND number > :number AND version <> :version AND {reach}
                AND mode IN (:mode, 'next_turn', 'when_cold', 'append')
            ORDER BY number LIMIT 1""",
        of_profile=_scope_of(epoch.profile),
        scope=epoch.session_id or _scope_of(epoch.profile),
        number=epoch.number,
        version=epoch.version,
        percent=epoch.percent,
        mode=epoch.mode.value,
    )
    return None if row is None else _from_row(row)


def page(tx: Tx, profile: str | None, before: int | None, limit: int) -> list[Epoch]:
    """Newest first."""
    older = "" if before is None else "AND number < :before"
    sql = f"""SELECT {_COLUMNS} FROM epochs WHERE {matching(profile=profile)} {older}
              ORDER BY number DESC LIMIT :limit"""
    return [_from_row(row) for row in tx.all(sql, profile=profile, before=before, limit=limit)]


def last_within(tx: Tx, profile: str, version: str) -> int:
    """The profile's newest epoch that published `version` or came before it, or 0."""
    number: int | None = tx.value(
        """SELECT max(number) FROM epochs WHERE scope = :scope AND (version = :version OR created_at <
               (SELECT created_at FROM versions WHERE profile = :profile AND id = :version))""",
        scope=_scope_of(profile),
        profile=profile,
        version=version,
    )
    return number or 0

"""Keeps what each budget's account has spent, and what the calls under way have reserved of it.

Whoever changes several accounts does so in the order of their ids, which cannot deadlock.
"""

from collections.abc import Iterable, Sequence

import msgspec
from sqlalchemy import bindparam, tuple_
from sqlmodel import col, delete, func, or_, select, update

from app.store import counters
from app.store.orm import NOW, given
from app.store.tables import CallRow, ReservationRow, SessionRow, SpendingRow
from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.budgets import Account, Scope, ending_at
from app.values.turns import LedgerEntry

_BUDGET_CHANGES = "budgets"
_OVERDUE = (
    select(ReservationRow.call_key)
    .where(col(ReservationRow.expires_at) < NOW)
    .distinct()
    .limit(bindparam("n"))
)


def lock(tx: Tx, account: Account) -> float:
    """Lock an account until the commit, and return what it has spent.

    A cap that is off charges nothing, so the ledger is summed for a new account or a changed budget.
    """
    row = tx.one(
        """INSERT INTO spending (account, usd) VALUES (:account, 0)
           ON CONFLICT (account) DO UPDATE SET usd = spending.usd RETURNING usd, counted_at,
               COALESCE((SELECT value FROM counters WHERE name = :counter), 0) AS changes""",
        account=account.id,
        counter=_BUDGET_CHANGES,
    )
    assert row is not None
    usd = float(row["usd"])
    if row["counted_at"] != row["changes"]:
        usd = max(usd, _in_ledger(tx, account))
        sql = "UPDATE spending SET usd = :usd, counted_at = :changes WHERE account = :account"
        tx.run(sql, account=account.id, usd=usd, changes=row["changes"])
    return usd


def note_budget_change(tx: Tx) -> None:
    """Have each account checked against the ledger when it is next used."""
    counters.advance(tx, _BUDGET_CHANGES)


def spent(tx: Tx, account_id: str) -> float:
    return tx.value("SELECT usd FROM spending WHERE account = :account", account=account_id) or 0.0


def charge(tx: Tx, account_ids: Sequence[str], usd: float | None) -> None:
    sql = """INSERT INTO spending (account, usd) VALUES (:account, :usd)
             ON CONFLICT (account) DO UPDATE SET usd = spending.usd + excluded.usd"""
    if usd:
        for account_id in sorted(account_ids):
            tx.run(sql, account=account_id, usd=usd)


def _in_ledger(tx: Tx, account: Account) -> float:
    """Sum an account's calls again. Of a lineage or a person, this misses the sessions that were erased."""
    scope, period = account.scope, account.period
    if scope.is_person and period is not None:
        # `at + 0` keeps the database from reading everybody's calls of that day by their index.
        sql = """SELECT SUM(cost_usd) FROM calls WHERE at + 0 >= :start AND at + 0 < :end AND session_id IN (
                     SELECT id FROM sessions WHERE user_id = :user AND tenant = :tenant AND profile = :profile
                     UNION ALL SELECT :session)"""
        return tx.value(sql, **msgspec.structs.asdict(scope), start=period.start, end=period.end) or 0.0
    if scope.lineage is not None:
        # The condition is spelled so that two indexes serve it.
        sql = """SELECT SUM(cost_usd) FILTER (WHERE tenant = :tenant) FROM sessions
                 WHERE id = :lineage OR (lineage = :lineage AND lineage <> id)"""
        return tx.value(sql, tenant=scope.tenant, lineage=scope.lineage) or 0.0
    query = select(func.sum(CallRow.cost_usd)).filter_by(**given(tenant=scope.tenant, profile=scope.profile))
    if period is not None:
        query = query.where(CallRow.at >= period.start, CallRow.at < period.end)
    return tx.orm.first(query) or 0.0


def reserved(tx: Tx, account_id: str) -> float:
    return tx.value("SELECT SUM(usd) FROM reservations WHERE account = :account", account=account_id) or 0.0


def reserve(tx: Tx, account_ids: Sequence[str], usd: float, if_lost: LedgerEntry, seconds: float) -> None:
    """Reserve `usd` of each account for a call. `if_lost` is booked if nothing renews that for `seconds`."""
    shared = {"key": if_lost.key, "usd": usd, "seconds": seconds, "if_lost": dumps_text(if_lost)}
    tx.run_many(
        """INSERT INTO reservations (call_key, account, usd, expires_at, if_lost)
           VALUES (:key, :account, :usd, NOW() + :seconds, :if_lost)""",
        [shared | {"account": account_id} for account_id in account_ids],
    )


def end_reservation(tx: Tx, key: int) -> bool:
    """Delete a call's reservation, and return whether it still had one."""
    return tx.run("DELETE FROM reservations WHERE call_key = :key", key=key).count() > 0


def renew(tx: Tx, keys: list[int], seconds: float) -> None:
    """Extend these calls' reservations. One that is locked is about to end, so it is skipped."""
    row = ReservationRow.columns("call_key", "account")
    free = select(*row).where(tx.orm.among(ReservationRow.call_key, keys)).with_for_update(skip_locked=True)
    tx.orm.run(update(ReservationRow).where(tuple_(*row).in_(free)).values(expires_at=NOW + seconds))


def overdue(tx: Tx, limit: int) -> set[int]:
    return {row["call_key"] for row in tx.orm.rows(_OVERDUE, {"n": limit})}


def take_overdue(tx: Tx, key: int) -> tuple[LedgerEntry, list[str]] | None:
    """End a reservation that is still overdue, and return the call to book for it, with its accounts."""
    taken = delete(ReservationRow).filter_by(call_key=key).where(col(ReservationRow.expires_at) < NOW)
    if not (rows := tx.orm.rows(taken.returning(*ReservationRow.columns("account", "if_lost")))):
        return None
    return msgspec.json.decode(rows[0]["if_lost"], type=LedgerEntry), [row["account"] for row in rows]


def drop_unused(tx: Tx, accounts: Iterable[Account]) -> None:
    """Delete a session's and a person's account if it has spent nothing, since they may never be stored."""
    for account_id in sorted(one.id for one in accounts if one.scope.lineage or one.scope.is_person):
        tx.orm.run(delete(SpendingRow).filter_by(account=account_id, usd=0))


def drop_lineage(tx: Tx, tenant: str, lineage: str) -> None:
    """Delete a lineage's account, if none of its sessions is left to spend from it."""
    is_fork = (col(SessionRow.lineage) == lineage) & (col(SessionRow.lineage) != SessionRow.id)
    left = select(SessionRow.id).where(or_(SessionRow.id == lineage, is_fork)).exists()
    tx.orm.run(delete(SpendingRow).filter_by(account=Account(Scope(tenant, lineage=lineage)).id).where(~left))


def drop_ended(tx: Tx, before: float) -> None:
    """Delete the accounts of people whose period ended before then."""
    tx.orm.run(delete(SpendingRow).where(col(SpendingRow.account).between(ending_at(0), ending_at(before))))

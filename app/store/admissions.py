"""Keeps the times at which requests were admitted under each rate."""

from sqlmodel import col, delete

from app.store.tables import AdmissionRow
from app.store.tx import Tx


def lock(tx: Tx, account: str) -> None:
    """Make other requests to the account wait for the commit, by writing a row that is too old to count."""
    sql = """INSERT INTO admissions (account, at, request_id) VALUES (:account, 0, '')
             ON CONFLICT (account, at, request_id) DO UPDATE SET at = 0"""
    tx.run(sql, account=account)


def nth_newest(tx: Tx, account: str, n: int, since: float) -> float | None:
    """Return the time of the account's `n`th newest admission after `since`, or None if it has fewer."""
    sql = """SELECT at FROM admissions WHERE account = :account AND at > :since
             ORDER BY at DESC LIMIT 1 OFFSET :n"""
    at: float | None = tx.value(sql, account=account, since=since, n=n - 1)
    return at


def add(tx: Tx, account: str, request_id: str, at: float) -> None:
    sql = "INSERT INTO admissions (account, at, request_id) VALUES (:account, :at, :id)"
    tx.run(sql, account=account, at=at, id=request_id)


def remove(tx: Tx, request_ids: list[str]) -> None:
    """Take back the admissions of requests that were refused after all."""
    tx.orm.run(delete(AdmissionRow).where(tx.orm.among(AdmissionRow.request_id, request_ids)))


def drop_older(tx: Tx, before: float) -> None:
    tx.orm.run(delete(AdmissionRow).where(col(AdmissionRow.at) < before))

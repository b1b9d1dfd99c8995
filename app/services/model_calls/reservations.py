"""Lets a call under a budget begin only if the calls before it, finished or not, have left room."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import NoReturn

from app.errors import Problem
from app.services.model_calls.refusals import Balance, refusal
from app.services.model_calls.settle import ModelCall
from app.services.runtime.metrics import Metrics
from app.store import calls, spending
from app.store.database import Database
from app.store.tx import Tx
from app.values.budgets import Cap
from app.values.calls import REHEARSING, Purpose
from app.values.turns import LedgerEntry

_OVERDUE_AT_ONCE = 1000


class Reservations:
    """Reserves a call's input cost in the database, and keeps that alive while this replica runs the call."""

    def __init__(self, database: Database, metrics: Metrics, lease_seconds: float) -> None:
        self._database = database
        self._metrics = metrics
        self._seconds = lease_seconds
        self.beat_seconds = lease_seconds / 4
        """How often `renew` has to run."""
        self._seen_overdue: set[int] = set()
        self._live: dict[int, bool] = {}
        """The calls that may have a reservation, by key, each with whether the database confirmed it."""

    async def check_unspent(self, caps: Sequence[Cap], profile: str, now: float) -> None:
        """Raise the refusal that even a free call would get. This reserves nothing."""
        balances = await self._database.read(
            lambda tx: [Balance(cap, spending.spent(tx, cap.account.id), 0) for cap in caps]
        )
        if problem := refusal(balances, 0, Purpose.TURN, now):
            self._refuse(profile, problem)

    async def reserve(self, caps: Sequence[Cap], usd: float, if_lost: LedgerEntry) -> None:
        """Reserve `usd` under every cap, or raise the refusal. `if_lost` is booked if this replica dies."""
        by_id = {cap.account.id: cap for cap in caps}

        def reserve(tx: Tx) -> Problem | None:
            balances = [
                Balance(cap, spending.lock(tx, cap.account), spending.reserved(tx, account_id))
                for account_id, cap in sorted(by_id.items())
            ]
            if problem := refusal(balances, usd, if_lost.purpose, if_lost.at):
                spending.drop_unused(tx, [cap.account for cap in caps])
            else:
                spending.reserve(tx, list(by_id), usd, if_lost, self._seconds)
            return problem

        self._live[if_lost.key] = False
        problem = await self._database.write(reserve)
        if problem is not None:
            del self._live[if_lost.key]
            if if_lost.purpose in REHEARSING:  # no user is turned away, so the metric leaves it out
                raise problem
            self._refuse(if_lost.profile, problem)
        self._live[if_lost.key] = True

    def forget(self, key: int) -> bool | None:
        """Stop renewing a call's reservation. Return whether it was confirmed, or None if it has none."""
        return self._live.pop(key, None)

    async def renew(self) -> None:
        if keys := list(self._live):
            await self._database.write(lambda tx: spending.renew(tx, keys, self._seconds), urgent=True)

    async def book_lost(self) -> AsyncIterator[LedgerEntry]:
        """Book an estimate for each call whose replica has stopped renewing it, and yield what was booked."""
        # A reservation has to be seen overdue twice: after an outage, live replicas need time to renew.
        overdue = await self._database.read(lambda tx: spending.overdue(tx, _OVERDUE_AT_ONCE))
        lost, self._seen_overdue = overdue & self._seen_overdue, overdue
        for key in lost:
            if entry := await self._database.write(partial(_book_lost, key)):
                yield entry

    def _refuse(self, profile: str, problem: Problem) -> NoReturn:
        self._metrics.limit_refusals.labels(profile, problem.members["limit"]).inc()
        raise problem


def end_reservation(call: ModelCall, cost: float | None, tx: Tx) -> None:
    """Put a call's cost in the place of its reservation, or of the estimate booked for a lost one."""
    accounts, usd = [cap.account for cap in call.caps], cost or 0
    if not spending.end_reservation(tx, call.key) and (lost := calls.find_estimate(tx, ~call.key, lock=True)):
        calls.replace_estimate(tx, lost, None)
        usd -= lost.usage.cost_usd or 0
    spending.charge(tx, [account.id for account in accounts], usd)
    if not cost:
        spending.drop_unused(tx, accounts)


def _book_lost(key: int, tx: Tx) -> LedgerEntry | None:
    """Book the estimate for a call whose replica is gone. It gets a key that the real row cannot have."""
    if (taken := spending.take_overdue(tx, key)) is None:
        return None
    entry, accounts = taken
    calls.book(tx, entry.replace(key=~key), touched=False)
    spending.charge(tx, accounts, entry.usage.cost_usd)
    return entry

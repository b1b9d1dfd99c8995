"""Holds requests to a rate, exactly and on every replica: so many in any minute, and never one more."""

import math
from collections.abc import Sequence

from app.errors import Problem
from app.services.runtime.metrics import Metrics
from app.store import admissions, profiles
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Clock, Value, digest
from app.values.budgets import Scope, person_in
from app.values.profile import Limits, ProfileConfig
from app.values.sessions import Caller, Session

MINUTE = 60
_SPARE_SESSIONS = 30
"""A person may start a session for each turn, and this many more."""


class Rate(Value):
    name: str
    """Its name in errors and metrics. Each name has a count of its own."""
    scope: Scope
    per_minute: int
    when_reached: str
    """What a caller is told, which a browser may read."""

    @property
    def account(self) -> str:
        return digest((self.name, self.scope))


class Rates:
    def __init__(self, metrics: Metrics, clock: Clock) -> None:
        self._metrics = metrics
        self._clock = clock
        self._configs: dict[str, tuple[str, ProfileConfig]] = {}
        """The settings in force by profile, with their version."""

    def admit(self, tx: Tx, rates: Sequence[Rate], request_id: str) -> None:
        """Count a request, or raise 429. Call it in the request's own transaction, so a refusal undoes it."""
        for rate in rates:
            admissions.lock(tx, rate.account)
            self.check(tx, [rate])
            admissions.add(tx, rate.account, request_id, self._clock())

    def check(self, tx: Tx, rates: Sequence[Rate]) -> None:
        """Raise 429 if a rate has no room now, with the time until it will. This counts nothing."""
        since = self._clock() - MINUTE
        for rate in rates:
            if (oldest := admissions.nth_newest(tx, rate.account, rate.per_minute, since)) is not None:
                self._metrics.limit_refusals.labels(rate.scope.profile, rate.name).inc()
                wait = math.ceil(oldest - since)
                detail = f"{rate.when_reached} Try again in {wait} second{'s' * (wait > 1)}."
                raise Problem(429, "rate_limited", detail, retry_after=wait, limit=rate.name)

    def on_turns(self, tx: Tx, snapshot: SessionSnapshot, caller: Caller) -> list[Rate]:
        """Return the rates on the caller's turns in this session.

        A browser's own comes first, so that one who sends too much neither uses nor locks the tenant's.
        """
        session, config = snapshot.session, self._in_force(tx, snapshot)
        rates = on_tenant(config.limits, session.tenant, session.profile)
        if caller.browser is None:
            return rates
        most, when_reached = config.users.turns_per_minute, "You are sending messages too quickly."
        return [Rate("turns_per_minute", _person(session), most, when_reached), *rates]

    def on_warmings(self, tx: Tx, snapshot: SessionSnapshot, caller: Caller) -> list[Rate]:
        """Return the rates on the caller's warmings, which have counts of their own and so use up no turn."""
        return [
            rate.replace(name="warmings_per_minute", when_reached="Chats are being opened too quickly.")
            for rate in self.on_turns(tx, snapshot, caller)
        ]

    def admit_session(self, tx: Tx, session: Session, config: ProfileConfig) -> None:
        """Count a session that a browser starts."""
        most = config.users.turns_per_minute + _SPARE_SESSIONS
        rate = Rate("sessions_per_minute", _person(session), most, "You are starting chats too quickly.")
        self.admit(tx, [rate], session.id)

    def _in_force(self, tx: Tx, snapshot: SessionSnapshot) -> ProfileConfig:
        profile, current = snapshot.session.profile, snapshot.head.current_version
        known = self._configs.get(profile)
        if known is None or known[0] != current:
            known = self._configs[profile] = current, profiles.get_version(tx, profile, current).config
        return known[1]


def on_tenant(limits: Limits, tenant: str, profile: str) -> list[Rate]:
    """Return the rate on all of a tenant's requests to a profile, if it has one."""
    if (most := limits.requests_per_minute) is None:
        return []
    return [Rate("requests_per_minute", Scope(tenant, profile), most, "Requests are arriving too quickly.")]


def _person(session: Session) -> Scope:
    person = person_in(session)
    assert person is not None, "a browser reaches a session as its user or with its token"
    return person

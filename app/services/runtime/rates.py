"""Holds requests to a rate, exactly and on every replica: so many in any minute, and never one more."""

import math

from app.errors import Problem
from app.services.runtime.metrics import Metrics
from app.store import admissions, profiles
from app.store.session_queue import SessionSnapshot
from app.store.tx import Tx
from app.values.base import Clock, Value, digest
from app.values.budgets import Scope, person_in
from app.values.profile import ProfileConfig
from app.values.sessions import Session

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
        self._turns_per_minute: dict[str, tuple[str, int]] = {}
        """By profile, with the version that says so."""

    def admit(self, tx: Tx, rate: Rate, request_id: str) -> None:
        """Count a request, or raise 429. Call it in the request's own transaction, so a refusal undoes it."""
        admissions.lock(tx, rate.account)
        self.check(tx, rate)
        admissions.add(tx, rate.account, request_id, self._clock())

    def check(self, tx: Tx, rate: Rate) -> None:
        """Raise 429 if the rate has no room now, with the time until it will. This counts nothing."""
        since = self._clock() - MINUTE
        if (oldest := admissions.nth_newest(tx, rate.account, rate.per_minute, since)) is not None:
            self._metrics.limit_refusals.labels(rate.scope.profile, rate.name).inc()
            wait = math.ceil(oldest - since)
            detail = f"{rate.when_reached} Try again in {wait} second{'s' * (wait > 1)}."
            raise Problem(429, "rate_limited", detail, retry_after=wait, limit=rate.name)

    def on_turns(self, tx: Tx, snapshot: SessionSnapshot) -> Rate:
        """Return the rate on the turns that a browser sends to this session."""
        session, current = snapshot.session, snapshot.head.current_version
        version, most = self._turns_per_minute.get(session.profile, ("", 0))
        if version != current:
            most = profiles.get_version(tx, session.profile, current).config.users.turns_per_minute
            self._turns_per_minute[session.profile] = current, most
        return Rate("turns_per_minute", _person(session), most, "You are sending messages too quickly.")

    def on_warmings(self, tx: Tx, snapshot: SessionSnapshot) -> Rate:
        """Return the rate on a browser's warmings, which has a count of its own and so uses up no turn."""
        return self.on_turns(tx, snapshot).replace(
            name="warmings_per_minute", when_reached="You are opening chats too quickly."
        )

    def admit_session(self, tx: Tx, session: Session, config: ProfileConfig) -> None:
        """Count a session that a browser starts."""
        most = config.users.turns_per_minute + _SPARE_SESSIONS
        rate = Rate("sessions_per_minute", _person(session), most, "You are starting chats too quickly.")
        self.admit(tx, rate, session.id)


def _person(session: Session) -> Scope:
    person = person_in(session)
    assert person is not None, "a browser reaches a session as its user or with its token"
    return person

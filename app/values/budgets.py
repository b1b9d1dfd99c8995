"""The caps that a call counts against. A new kind of cap is one more row in `caps_on`."""

from calendar import monthrange
from time import gmtime

from app.values.base import Value, digest
from app.values.profile import Budget
from app.values.sessions import Session

_DAY = 86_400


class Scope(Value):
    """Whose use counts together: a tenant's on one profile, a person's, or a session's with its forks."""

    tenant: str
    profile: str | None = None
    lineage: str | None = None
    user: str | None = None
    session: str | None = None

    @property
    def is_person(self) -> bool:
        return self.user is not None or self.session is not None


def person_in(session: Session) -> Scope | None:
    """Return whose limits hold in a session: its user's, or else its own if a browser was let in."""
    if session.user is not None:
        return Scope(session.tenant, session.profile, user=session.user)
    return Scope(session.tenant, session.profile, session=session.id) if session.had_token else None


def ending_at(end: float) -> str:
    """Return how the ids of people's accounts that end then begin. They sort by time, after all others."""
    return f"until{int(end):012d}"


class Period(Value):
    start: float
    end: float


class Account(Value):
    """The spending of a scope in a period, or in all time."""

    scope: Scope
    period: Period | None = None

    @property
    def id(self) -> str:
        """A digest, which names nobody. A person's also has the end of its period, to be deleted then."""
        return (ending_at(self.period.end) if self.period and self.scope.is_person else "") + digest(self)


class Cap(Value):
    setting: str
    """Its name in `[budget]`, or in a rehearsal's request."""
    account: Account
    limit: float
    when_spent: str
    """What a caller is told once it is reached. `{}` stands for the limit."""


def allowance_of(rehearsal_id: str, max_usd: float) -> Cap:
    """Return a rehearsal's own cap. It is counted as a lineage that no tenant and no session has."""
    return Cap("max_usd", Account(Scope("", lineage=rehearsal_id)), max_usd, "Its {} are spent.")


def caps_on(
    budget: Budget, tenant: str, profile: str, lineage: str, person: Scope | None, at: float
) -> list[Cap]:
    """List the caps on a call that is made at `at`. `lineage` is empty if it belongs to no session."""
    if not budget.has_caps:
        return []
    midnight = at // _DAY * _DAY
    today = Period(midnight, midnight + _DAY)
    rows = (
        (
            "session_usd",
            Account(Scope(tenant, lineage=lineage)) if lineage else None,
            "This session and its forks have spent their {}. Start a new one.",
        ),
        (
            "user_daily_usd",
            Account(person, today) if person else None,
            "This user's budget of {} for today is spent. It starts again at midnight UTC.",
        ),
        (
            "daily_usd",
            Account(Scope(tenant, profile), today),
            "Today's budget of {} is spent. It starts again at midnight UTC.",
        ),
        (
            "monthly_usd",
            Account(Scope(tenant, profile), _month_of(midnight)),
            "This month's budget of {} is spent. It starts again on the first of the month, at midnight UTC.",
        ),
    )
    return [
        Cap(setting, account, limit, when_spent)
        for setting, account, when_spent in rows
        if account and (limit := getattr(budget, setting)) is not None
    ]


def _month_of(midnight: float) -> Period:
    date = gmtime(midnight)
    start = midnight - (date.tm_mday - 1) * _DAY
    return Period(start, start + monthrange(date.tm_year, date.tm_mon)[1] * _DAY)

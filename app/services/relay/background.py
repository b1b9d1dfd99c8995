"""Replaces the estimate for a background call when its client fetches the result.

The reply to such a call has no usage, since the provider goes on working after it.
"""

from functools import partial

from xxhash import xxh3_64_intdigest

from app.errors import StoreUnavailable
from app.services.core import Core
from app.services.model_calls.pricing import priced
from app.services.model_calls.settle import Answer
from app.services.model_calls.targets import Target
from app.services.relay.profiles import RelayProfiles
from app.store import calls, sessions
from app.values.base import Value, dumps
from app.values.budgets import caps_on, person_in
from app.values.calls import Usage
from app.values.profile import Version
from app.values.turns import LedgerEntry


class Unfinished(Value):
    """A background call whose row in the ledger is still an estimate."""

    key: int
    target: Target
    accounts: list[str]


def key_of(tenant: str, response_id: str) -> int:
    """Return the key of a background call's row. It is a digest, and so outlasts the session's erasure."""
    return xxh3_64_intdigest(dumps((tenant, response_id))) >> 1


class BackgroundCalls:
    def __init__(self, core: Core, profiles: RelayProfiles) -> None:
        self._core = core
        self._profiles = profiles

    async def find(self, version: Version, tenant: str, response_id: str) -> Unfinished | None:
        """Return the call that made this response, on whichever profile, unless its usage is booked."""
        key = key_of(tenant, response_id)
        try:
            row = await self._core.database.read(lambda tx: calls.find_estimate(tx, key))
        except StoreUnavailable:
            if version.config.budget.has_caps:
                raise
            return None
        if row is None:
            return None
        version = await self._profiles.admit(row.profile, tenant)
        target = (await self._profiles.target(version, row.model)).under(row.usage.mode)
        budget, person = version.config.budget, None
        if budget.user_daily_usd is not None:
            session = await self._core.database.read(lambda tx: sessions.find(tx, row.session_id, tenant))
            person = person_in(session) if session else None
        caps = caps_on(budget, tenant, row.profile, row.session_id, person, row.at)
        return Unfinished(key, target, [cap.account.id for cap in caps])

    async def fetched(self, call: Unfinished, answer: Answer) -> None:
        if answer.usage.input_tokens is not None or answer.seen_tokens:
            await self._core.ledger.revise(call.key, call.accounts, partial(_revised, call.target, answer))


def _revised(target: Target, answer: Answer, row: LedgerEntry) -> LedgerEntry:
    """Return the row with the reported usage, or else with any output that it did not count yet."""
    if answer.usage.input_tokens is not None and answer.usage.output_tokens is not None:
        usage, uncached = priced(answer.usage, target)
        return row.replace(usage=usage, uncached_cost_usd=uncached, estimated=False)
    known = row.usage.output_tokens or 0
    more = max(answer.seen_tokens - known, 0)
    cost, _ = priced(Usage(0, output_tokens=more), target)
    total = None if cost.cost_usd is None else (row.usage.cost_usd or 0) + cost.cost_usd
    return row.replace(usage=row.usage.replace(output_tokens=known + more, cost_usd=total))

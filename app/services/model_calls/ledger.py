"""The ledger: prices and books each model call, enforces budgets, and reports what was spent and saved."""

from app.errors import Invalid, Problem
from app.services.conversation.conversations import Conversation
from app.services.model_calls.result import CallResult
from app.services.model_calls.targets import Target
from app.services.runtime.metrics import Metrics
from app.store import calls, usage
from app.store.database import Database
from app.store.tx import Tx
from app.values.base import Clock
from app.values.calls import Purpose, Reply
from app.values.profile import Budget
from app.values.turns import LedgerEntry
from app.values.usage import UsageQuery, UsageReport


class Ledger:
    def __init__(self, database: Database, metrics: Metrics, clock: Clock) -> None:
        self._database = database
        self._metrics = metrics
        self._clock = clock

    def book_in(self, tx: Tx, conversation: Conversation, call_result: CallResult) -> None:
        """Write the call to the ledger. `count` it once the transaction has committed."""
        touched = call_result.ledger_entry.verdict is not None or not call_result.comparison.changed
        daily = conversation.current_version.config.budget.daily_usd is not None
        calls.book(
            tx,
            call_result.ledger_entry,
            touched=touched and call_result.ledger_entry.purpose is not Purpose.COMPACTION,
            daily=daily,
        )

    def count(self, call_result: CallResult) -> None:
        self._metrics.count_call(call_result.ledger_entry, known_model=call_result.target.known_model)
        call_result.span.booked(call_result.ledger_entry)

    async def book(self, conversation: Conversation, call_result: CallResult) -> None:
        """For a call whose reply does not join the log: a side request, or a reply that was unusable."""
        await self._database.write(lambda tx: self.book_in(tx, conversation, call_result))
        self.count(call_result)

    async def check_budget(self, conversation: Conversation) -> None:
        session = conversation.session
        await self.check(
            conversation.current_version.config.budget, session.tenant, session.profile, session.lineage
        )

    async def check(self, budget: Budget, tenant: str, profile: str, lineage: str) -> None:
        if budget.session_usd is None and budget.daily_usd is None:
            return
        now = self._clock()
        by_session, today = await self._database.read(
            lambda tx: calls.spent(tx, tenant, profile, lineage, now)
        )
        if budget.session_usd is not None and by_session >= budget.session_usd:
            detail = f"This session and its forks have spent their ${budget.session_usd:g}. Start a new one."
            raise Problem(402, "budget_exceeded", detail)
        if budget.daily_usd is not None and today >= budget.daily_usd:
            detail = f"Today's budget of ${budget.daily_usd:g} is spent. It starts again at midnight UTC."
            raise Problem(402, "budget_exceeded", detail, retry_after=86_400 - now % 86_400)

    async def report(self, query: UsageQuery, offset: int = 0, limit: int = 1000) -> UsageReport:
        """A page of the groups, and the total over all of them."""
        if query.since is not None and query.until is not None and query.until <= query.since:
            raise Invalid("invalid_request", "until: must be later than since.")

        def read(tx: Tx) -> UsageReport:
            return UsageReport(
                usage.sums(tx, query, offset, limit), usage.sums(tx, query.replace(group_by=()))[0]
            )

        return await self._database.read(read)


def priced(
    conversation: Conversation, target: Target, reply: Reply, purpose: Purpose, turn_id: str | None, at: float
) -> LedgerEntry:
    session = conversation.session
    entry = LedgerEntry(
        session_id=session.id,
        turn_id=turn_id,
        tenant=session.tenant,
        profile=session.profile,
        version=session.state.version,
        epoch=session.state.epoch,
        purpose=purpose,
        model=target.model,
        at=at,
        usage=reply.usage,
        uncached_cost_usd=None,
        response_id=reply.response_id,
        diagnostics=reply.diagnostics,
        awaits_tool=bool(reply.calls),
    )
    return with_prices(entry, target)


def with_prices(entry: LedgerEntry, target: Target) -> LedgerEntry:
    """Where the provider says what it charged, that is the cost. What the cache saved is at list prices."""
    if (rates := target.rates) is None:
        return entry
    usage = entry.usage
    listed, uncached = rates.cost(usage), rates.uncached_cost(usage)
    if usage.cost_usd is None:
        return entry.replace(usage=usage.replace(cost_usd=listed), uncached_cost_usd=uncached)
    if listed is None or uncached is None:
        return entry
    return entry.replace(uncached_cost_usd=max(usage.cost_usd + uncached - listed, 0))

"""Authorises each attempt at a stored session's call, and settles those that bring no reply."""

from app.providers.replies import Attempt
from app.services.model_calls.authorise import Authoriser
from app.services.model_calls.ledger import Ledger
from app.services.model_calls.parity import Comparison
from app.services.model_calls.settle import Answer, ModelCall, settle
from app.services.runtime.traces import UNTRACED
from app.values.base import Clock


class Attempts:
    """The attempts at one call. Each is a call of its own to the ledger and to the budgets."""

    def __init__(
        self, authoriser: Authoriser, ledger: Ledger, comparison: Comparison, ticket: int | None, clock: Clock
    ) -> None:
        """`ticket` is that of the lease under which the call is made, if there is one."""
        self._ticket = ticket
        self._clock = clock
        self._authoriser = authoriser
        self._ledger = ledger
        self.comparison = comparison
        """How the newest attempt compares with the session's last request."""
        self._open: tuple[ModelCall, Attempt] | None = None

    @property
    def last(self) -> tuple[ModelCall, Attempt]:
        assert self._open is not None
        return self._open

    async def begin(self, call: ModelCall, attempt: Attempt) -> None:
        if self._open is not None:
            failed, earlier = self._open
            self._open = failed.replace(span=UNTRACED), earlier  # the span goes on with the next attempt
            await self.fail()
        call = self._ledger.begin(call, self._clock())
        self._open = call, attempt
        await self._authoriser.authorise(call, self.comparison)

    async def fail(self) -> None:
        """Book the last attempt if the provider may bill it, and otherwise free what it had reserved."""
        if self._open is None:
            return
        (call, attempt), self._open = self._open, None
        if attempt.billable:
            answer = Answer(attempt.reader.usage(), seen_tokens=attempt.reader.seen_tokens, failed=True)
            settled = settle(call, answer, self.comparison)
            if settled.renewed_cache:  # so the next attempt does not meet the same expiry
                self.comparison = self.comparison.replace(idle=0)
            await self._ledger.book(settled, self._ticket)
        else:
            await self._ledger.release(call)

"""Makes room when the provider finds a request too large. Each remedy is bounded."""

from app.errors import Problem
from app.providers import Failure, ProviderError
from app.services.conversation import log_parts
from app.services.conversation.conversations import Conversation, Conversations
from app.services.prefix.boundary import Boundaries
from app.services.prefix.compaction import NothingToCompact, SummaryFailed
from app.services.runtime.leases import Lease

_COMPACTIONS = 4
_CUTS = 3
_SMALL_RESULT = 200


class InputTooLarge(Problem):
    """The input does not fit even after compaction. The turn then undoes its compactions."""

    def __init__(self, refusal: ProviderError) -> None:
        detail = f"This input does not fit even without the history. Send less at once. {refusal.detail}"
        super().__init__(413, "input_too_large", detail)


class Overflow:
    def __init__(self, lease: Lease, conversations: Conversations, boundaries: Boundaries) -> None:
        self._lease = lease
        self._conversations = conversations
        self._boundaries = boundaries
        self._compactions = self._cuts = 0
        self._failure = Failure.OVERFLOW
        self._log_is_minimal = False
        self._why_no_summary: str | None = None

    async def make_room(self, error: ProviderError, conversation: Conversation) -> Conversation:
        """Shorten and store the conversation, and return it. Raises if nothing is left to try."""
        self._failure = error.failure
        if (shorter := await self._shrink(conversation)) is not None:
            return shorter
        if self._why_no_summary:
            raise SummaryFailed(self._why_no_summary)  # a 413 would blame the input
        raise InputTooLarge(error) if self._log_is_minimal else error.detached()

    async def _shrink(self, conversation: Conversation) -> Conversation | None:
        """Shrink the larger first: the log, or the results that are waiting to join it."""
        results = sum(len(opened.result.text) for opened in conversation.state.round if opened.result)
        if results > log_parts.size(conversation.log):
            return await self._cut_results(conversation) or await self._compact(conversation)
        return await self._compact(conversation) or await self._cut_results(conversation)

    async def _compact(self, conversation: Conversation) -> Conversation | None:
        """Compact the log, or return None. Only the first try keeps the newest messages as they are.

        More than two tries are needed only for a log several times the size of the window.
        """
        while self._compactions < _COMPACTIONS and not (self._why_no_summary or self._log_is_minimal):
            keep_tail = self._compactions == 0
            self._compactions += 1
            try:
                return await self._boundaries.compact(
                    self._lease, conversation, keep_tail=keep_tail, too_large=self._failure
                )
            except NothingToCompact:
                self._log_is_minimal = not keep_tail
            except SummaryFailed as problem:
                self._why_no_summary = problem.why
        return None

    async def _cut_results(self, conversation: Conversation) -> Conversation | None:
        """Shorten the stored tool results, which would block the session if they never fitted."""
        calls = conversation.state.round
        longest = max((len(opened.result.text) for opened in calls if opened.result), default=0)
        if longest <= 2 * _SMALL_RESULT:
            return None
        self._cuts += 1
        most = max(longest // 3, _SMALL_RESULT) if self._cuts < _CUTS else _SMALL_RESULT
        cut = tuple(
            opened.replace(result=opened.result.with_text(lambda text: log_parts.shortened(text, most)))
            if opened.result
            else opened
            for opened in calls
        )
        return await self._conversations.save(self._lease, conversation, conversation.with_state(round=cut))

"""What a turn changes in its conversation when the provider refuses it. Each remedy is tried once."""

import logging

from app.providers import Failure, ProviderError
from app.services import history
from app.services.boundary import Boundaries
from app.services.compaction import NothingToCompact, SummaryFailed
from app.services.conversations import Conversation, Conversations
from app.services.leases import Lease
from app.services.tools import rounds
from app.values.parity import Cause, Declared

logger = logging.getLogger(__name__)

_TOO_LARGE = "The call ran, but its result was too large for the context window."


class Recovery:
    def __init__(self, lease: Lease, conversations: Conversations, boundaries: Boundaries) -> None:
        self._lease = lease
        self._conversations = conversations
        self._boundaries = boundaries
        self._remedies = {
            Failure.OVERFLOW: [self._compact, self._compact_fully, self._shed_results],
            Failure.BAD_REASONING: [self._drop_reasoning],
        }

    async def after(self, error: ProviderError, conversation: Conversation) -> Conversation:
        """The stored conversation to try again with. Raises `error` if nothing is left to try."""
        remedies = [] if error.output_began else self._remedies.get(error.failure, [])
        while remedies:
            if repaired := await remedies.pop(0)(conversation):
                return repaired
        raise error

    async def _compact(self, conversation: Conversation, *, keep_tail: bool = True) -> Conversation | None:
        try:
            return await self._boundaries.compact(self._lease, conversation, keep_tail=keep_tail)
        except (NothingToCompact, SummaryFailed) as problem:
            logger.warning(
                "session %s overflows and was not compacted (%s)", self._lease.session_id, problem.code
            )
            return None

    async def _compact_fully(self, conversation: Conversation) -> Conversation | None:
        return await self._compact(conversation, keep_tail=False)

    async def _shed_results(self, conversation: Conversation) -> Conversation | None:
        """Server results are stored before they are sent, so one that never fits would block the session."""
        calls = conversation.state.round
        shed = tuple(
            rounds.refused(opened.call, _TOO_LARGE)
            if opened.result and len(opened.result.content) > 500
            else opened
            for opened in calls
        )
        if shed == calls:
            return None
        return await self._conversations.save(self._lease, conversation, conversation.with_state(round=shed))

    async def _drop_reasoning(self, conversation: Conversation) -> Conversation | None:
        repaired = history.without_reasoning(conversation)
        if repaired is conversation:
            return None
        logger.warning(
            "the provider refused stored reasoning of session %s; dropping it", self._lease.session_id
        )
        repaired = repaired.declaring(Declared(Cause.HISTORY_EDIT))
        return await self._conversations.save(self._lease, conversation, repaired)

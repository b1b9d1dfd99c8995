"""What a turn tries when the provider refuses its request, so that no stored content can block a session.

A refusal's words only say what to try first. A repair is stored with the reply that proves it right, so an
input that is itself at fault changes nothing. Refused requests are not billed, and the tries are few.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import chain, islice

from app.providers import Failure, ProviderError
from app.services.conversation import history, log_parts, repairs
from app.services.conversation.conversations import Conversation
from app.services.model_calls.result import CallResult
from app.services.runtime.leases import Lease
from app.services.turns.overflow import Overflow
from app.services.turns.prepared_input import PreparedInput
from app.services.turns.request import TurnRequest
from app.services.turns.steps import Steps
from app.values.calls import CallOptions, Purpose
from app.values.turns import Turn

logger = logging.getLogger(__name__)

_SUSPECT_TOKENS = 500
"""A shorter history is suspected only for its attachments, or once the turn before was refused too."""


Call = Callable[[Conversation, PreparedInput, Purpose, CallOptions], Awaitable[CallResult]]


class Recovery:
    def __init__(
        self, steps: Steps, lease: Lease, request: TurnRequest, turn: Turn, call: Call, stored: Conversation
    ) -> None:
        self._steps = steps
        self._request = request
        self._turn = turn
        self._call = call
        self._overflow = Overflow(lease, steps.conversations, steps.boundaries)
        self._search: tuple[ProviderError, AsyncIterator[Conversation]] | None = None
        self._too_long = False
        self.stored = stored
        """The conversation as it is stored, which a compaction changes."""

    async def reply(
        self, error: ProviderError, prepared: PreparedInput, options: CallOptions
    ) -> tuple[Conversation, CallResult]:
        """Call again until the model replies. Returns the conversation that it took, and its reply."""
        self._prepared = prepared
        added = prepared.messages(self.stored, system_messages=False)
        self._adds_attachment = any(message.attachments for message in added)
        self._binds_reasoning = (await self._steps.targets.of(self.stored)).traits.binds_reasoning
        while True:
            self.stored, sent = await self.after(error, self.stored)
            try:
                return sent, await self._call(sent, prepared, Purpose.TURN, options)
            except ProviderError as again:
                error = again

    async def _accepts(self, trial: Conversation) -> bool:
        """Whether the provider takes the turn's input after this conversation. It asks for no reply."""
        probe = CallOptions(self._request.sampling, ping=True)
        try:
            await self._steps.ledger.book(
                trial, await self._call(trial, self._prepared, Purpose.PROBE, probe)
            )
        except ProviderError as error:
            if not error.failure.about_the_request:
                raise
            return False
        return True

    async def after(self, error: ProviderError, stored: Conversation) -> tuple[Conversation, Conversation]:
        """The conversation as it is now stored, and the one to send next. Raises if nothing is left."""
        if error.output_began or not error.failure.about_the_request:
            raise error
        if error.failure is not Failure.OVERFLOW and not self._too_long:
            error, tries = self._search = self._search or (error, self._tries(error, stored))
            if (repaired := await anext(tries, None)) is not None:
                logger.warning("the provider refused session %s; trying a repair", stored.session.id)
                return stored, self._unbound(repaired, stored)
            if not self._too_long:
                raise error
        self._search = None
        shorter = await self._overflow.make_room(error, stored)
        return shorter, shorter

    async def _tries(self, error: ProviderError, stored: Conversation) -> AsyncIterator[Conversation]:
        attachments = repairs.of_attachments(stored, error.said, adds_one=self._adds_attachment)
        schemas = repairs.of_schemas(stored, error.said)
        named = {
            Failure.BAD_ATTACHMENT: attachments,
            Failure.BAD_REASONING: repairs.of_reasoning(stored, error.said),
            Failure.BAD_SCHEMA: schemas,
        }
        if stored.pinned.pin.listed is not None:  # the model may take no appended tools
            named[Failure.REJECTED] = islice(schemas, 1)
        for repaired in named.get(error.failure, ()):
            yield repaired
        if error.failure is Failure.BAD_REASONING or not await self._is_suspect(stored):
            return
        if await self._accepts(stored):  # it was the reply's length, or chance
            return
        if not stored.log or not await self._accepts(repairs.without_history(stored)):
            for repaired in chain(repairs.of_results(stored), schemas):  # the history is not at fault
                yield repaired
        else:
            for repaired in chain(attachments, repairs.of_new_replies(stored)):
                yield repaired
            self._too_long = True

    async def _is_suspect(self, stored: Conversation) -> bool:
        return (
            log_parts.tokens(stored.log) >= _SUSPECT_TOKENS
            or bool(repairs.attachments(stored))
            or await self._steps.commits.follows_a_refusal(self._turn)
        )

    def _unbound(self, repaired: Conversation, stored: Conversation) -> Conversation:
        changed = repaired.log is not stored.log or repaired.prefix is not stored.prefix
        return history.unbound(repaired) if changed and self._binds_reasoning else repaired

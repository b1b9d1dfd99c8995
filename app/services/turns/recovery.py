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
from app.services.turns.overflow import Overflow

logger = logging.getLogger(__name__)

_SUSPECT_TOKENS = 500
"""A shorter history is suspected only for its attachments, or once the turn before was refused too."""


class Recovery:
    """`accepts` says whether the provider takes the turn's input after a conversation, and asks no reply."""

    def __init__(
        self,
        overflow: Overflow,
        accepts: Callable[[Conversation], Awaitable[bool]],
        refused_before: Callable[[], Awaitable[bool]],
        *,
        adds_attachment: bool,
        binds_reasoning: bool,
    ) -> None:
        self._overflow = overflow
        self._accepts = accepts
        self._refused_before = refused_before
        self._adds_attachment = adds_attachment
        self._binds_reasoning = binds_reasoning
        self._search: tuple[ProviderError, AsyncIterator[Conversation]] | None = None
        self._too_long = False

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
            or await self._refused_before()
        )

    def _unbound(self, repaired: Conversation, stored: Conversation) -> Conversation:
        changed = repaired.log is not stored.log or repaired.prefix is not stored.prefix
        return history.unbound(repaired) if changed and self._binds_reasoning else repaired

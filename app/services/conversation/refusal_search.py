"""Finds by probes what a provider refuses in a request, whatever the words of its error.

A repair needs three answers in this order: the request is refused again, it is accepted with the repair, and
it is refused once more without. So a refusal that came by chance, or has passed, costs no content.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence, Set
from enum import Enum, auto

from app.providers import Failure, ProviderError
from app.services.conversation import history, repairs
from app.services.conversation.repairs import Draft, Kind, Piece, Pieces

MAX_PROBES = 64
"""The most probes for one call of a turn, or for one summary. Those that are refused are not billed."""
PROBE_TOKENS = 16
"""The smallest limit on a reply that every wire format takes."""
_RESERVED_PROBES = 8
"""How many probes the bisection saves for the steps after it."""
_ALWAYS_SUSPECTED = (Kind.ATTACHMENT, Kind.ROLES)


class Finding(Enum):
    ACCEPTED = auto()
    """A probe of the same request was accepted."""
    TOO_LONG = auto()
    NOTHING = auto()
    """No repair helps, so the fault is in the input, in the settings or at the provider."""


class _Ended(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


Probe = Callable[[Draft], Awaitable[object]]
"""Sends a draft and its input for a reply of `PROBE_TOKENS`. Raises ProviderError if that fails."""


class RefusalSearch:
    def __init__(self, probe: Probe, *, binds_reasoning: bool) -> None:
        self._probe = probe
        self._binds_reasoning = binds_reasoning
        self._left = MAX_PROBES

    async def run(self, draft: Draft, error: ProviderError) -> Draft | Finding:
        """Return the draft with the least repair that the provider takes, or the reason why there is none."""
        pieces = await asyncio.to_thread(Pieces, draft)
        self._draft, self._pieces, self._failure = draft, pieces, error.failure
        # Text and tools are suspected only of a refusal that may be about them.
        self._thorough = error.failure in (Failure.REJECTED, Failure.BAD_REASONING, Failure.BAD_SCHEMA)
        if not self._thorough and not pieces.of(*_ALWAYS_SUSPECTED):
            return Finding.NOTHING
        try:
            if await self._accepts(draft):
                return Finding.ACCEPTED
            return await self._respelled() or await self._reduced() or await self._without_history()
        except _Ended as ended:
            return ended.finding

    async def _respelled(self) -> Draft | Finding | None:
        draft = self._draft
        changes = await asyncio.to_thread(repairs.respellings, draft.conversation) if self._thorough else ()
        for changed in changes:
            if await self._accepts(repaired := self._unbound(draft.replace(conversation=changed))):
                if await self._accepts(draft):
                    return Finding.ACCEPTED
                return None if await self._only_shortens() else repaired
        return None

    async def _only_shortens(self) -> bool:
        """Return whether the unchanged replies are accepted with all else gone, so that size was the fault.

        Replies whose reasoning is bound to what precedes them never are.
        """
        rest = self._pieces.of(Kind.ATTACHMENT, Kind.RESULT, Kind.QUESTION)
        may_be = bool(rest) and self._failure is Failure.REJECTED and not self._binds_reasoning
        return may_be and await self._accepts_without(set(rest))

    async def _reduced(self) -> Draft | Finding | None:
        """Leave out more and more kinds of piece until the rest is accepted, then only those at fault."""
        suspects: list[Piece] = []
        for kind in Kind if self._thorough else _ALWAYS_SUSPECTED:
            if more := self._pieces.of(kind):
                suspects += more
                if await self._accepts_without(set(suspects)):
                    break
        else:
            return None
        if at_fault := await self._at_fault(suspects):
            return await self._without(at_fault)
        if await self._accepts(self._draft):
            return Finding.ACCEPTED
        return await self._fewer_attachments() or (Finding.TOO_LONG if self._thorough else Finding.NOTHING)

    async def _at_fault(self, suspects: Sequence[Piece]) -> set[Piece]:
        """Return the suspects that are refused by themselves. If probes run out, a refused group counts."""
        sorts = dict.fromkeys((piece.kind, piece.sort) for piece in suspects)
        groups = deque([piece for piece in suspects if (piece.kind, piece.sort) == sort] for sort in sorts)
        # Unless the error is known to be about attachments, a piece may only be what makes it too long.
        others = set(suspects) if self._failure is Failure.BAD_ATTACHMENT else self._pieces.all
        at_fault: set[Piece] = set()
        while groups:
            group = groups.popleft()
            if await self._accepts_without(set(suspects).difference(group)):
                continue
            if len(group) > 1 and self._left >= 2 * (len(groups) + 2) + _RESERVED_PROBES:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
            elif not await self._accepts_without(others.difference(group)):
                at_fault.update(group)
        return at_fault

    async def _fewer_attachments(self) -> Draft | None:
        """Drop the older half of the attachments until a cap on their number is met, with room to spare."""
        attachments, gone = self._pieces.of(Kind.ATTACHMENT), 0
        if not attachments or await self._accepts_without(self._pieces.all.difference(attachments)):
            return None
        while gone < len(attachments):
            gone += (len(attachments) - gone + 1) // 2
            if await self._accepts(fewer := await self._without(set(attachments[:gone]))):
                return fewer
        return None

    async def _without_history(self) -> Finding:
        draft = self._draft
        shortest = repairs.without_history(draft.conversation)
        if not self._thorough or len(shortest.log) >= len(draft.conversation.log):
            return Finding.NOTHING
        if not await self._accepts(self._unbound(draft.replace(conversation=shortest))):
            return Finding.NOTHING
        return Finding.ACCEPTED if await self._accepts(draft) else Finding.TOO_LONG

    async def _without(self, gone: Set[Piece]) -> Draft:
        return await asyncio.to_thread(lambda: self._unbound(self._pieces.without(gone)))

    def _unbound(self, repaired: Draft) -> Draft:
        now, before = repaired.conversation, self._draft.conversation
        if self._binds_reasoning and (now.log is not before.log or now.prefix is not before.prefix):
            return repaired.replace(conversation=history.unbound(now))
        return repaired

    async def _accepts_without(self, gone: Set[Piece]) -> bool:
        return await self._accepts(await self._without(gone))

    async def _accepts(self, trial: Draft) -> bool:
        """Return whether a probe is accepted. A failure that proves nothing, like a rate limit, raises."""
        if not self._left:
            raise _Ended(Finding.NOTHING)
        self._left -= 1
        try:
            await self._probe(trial)
        except ProviderError as error:
            if error.failure is Failure.OVERFLOW and self._failure is not Failure.OVERFLOW:
                raise _Ended(Finding.TOO_LONG) from None
            if error.failure.about_the_request or (error.ambiguous and error.failure is self._failure):
                return False
            if error.failure is not Failure.BAD_REPLY:
                raise
        return True

"""Recovers a turn whose request the provider refuses, so that no earlier content can block a session.

A repair is stored only with the reply that follows it, so an input that is itself at fault changes nothing.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise

from app.providers import Failure, ProviderError
from app.services.conversation import log_parts, repairs
from app.services.conversation.conversations import Conversation
from app.services.conversation.refusal_search import PROBE_TOKENS, Finding, RefusalSearch
from app.services.conversation.repairs import Draft
from app.services.model_calls.result import CallResult
from app.services.runtime.leases import Lease
from app.services.turns import refusals
from app.services.turns.overflow import Overflow
from app.services.turns.prepared_input import PreparedInput
from app.services.turns.request import TurnRequest
from app.services.turns.steps import Steps
from app.values.calls import CallOptions, Purpose, Sampling
from app.values.messages import Message, Role
from app.values.turns import Turn

logger = logging.getLogger(__name__)

_SUSPECT_TOKENS = 500
"""A shorter history of plain text is searched only once the turn before was refused too."""

Call = Callable[[Conversation, PreparedInput, Purpose, CallOptions], Awaitable[CallResult]]


class Recovery:
    def __init__(
        self,
        steps: Steps,
        lease: Lease,
        request: TurnRequest,
        turn: Turn,
        call: Call,
        stored: Conversation,
        prepared: PreparedInput,
    ) -> None:
        self._steps = steps
        self._request = request
        self._turn = turn
        self._call = call
        self._prepared = prepared
        self._overflow = Overflow(lease, steps.conversations, steps.boundaries)
        self._probe_sampling = request.sampling.replace(max_output_tokens=PROBE_TOKENS)
        self._sent_again = False
        self.stored = stored
        """The conversation as it is stored, which a compaction changes."""

    async def reply(self, error: ProviderError, options: CallOptions) -> tuple[Conversation, CallResult]:
        """Call again until the model replies. Returns the conversation that it took, and its reply."""
        prepared = self._prepared
        binds_reasoning = (await self._steps.targets.of(self.stored)).traits.binds_reasoning
        probe = partial(self._send, prepared=prepared, sampling=self._probe_sampling)
        search = RefusalSearch(probe, binds_reasoning=binds_reasoning)
        draft, error = self._draft_of(self.stored, prepared), error.detached()
        while (following := await self._next(search, draft, error)) is not None:
            draft = following
            try:
                reply = await self._call(
                    draft.conversation, self._input_of(draft, prepared), Purpose.TURN, options
                )
                return draft.conversation, reply
            except ProviderError as again:
                error = again.detached()
        names_fields = self._request.client.has_native_fields
        if names_fields and error.failure.about_the_request and not error.output_began:
            with suppress(ProviderError):  # the refusal stands, whatever becomes of these probes
                error.shown_to_be = await self._refused_field(draft, error)
        raise error.detached() from None

    async def _next(self, search: RefusalSearch, draft: Draft, error: ProviderError) -> Draft | None:
        """Return the draft to send after this failure, or None if nothing is left to try."""
        if error.output_began or not (error.failure.about_the_request or error.ambiguous):
            return None
        if error.failure is Failure.OVERFLOW:
            return await self._without_huge_files(search, draft, error) or await self._shorter(draft, error)
        if not await self._is_suspect(draft, error):
            return None
        found = await search.run(draft, error)
        if isinstance(found, Draft):
            logger.warning("the provider refused session %s; sending a repair", self.stored.session.id)
            return found
        if found is Finding.ACCEPTED:
            return await self._after_accepted_probe(draft, error)
        return await self._shorter(draft, error) if found is Finding.TOO_LONG else None

    async def _is_suspect(self, draft: Draft, error: ProviderError) -> bool:
        """Return whether earlier content could have caused the refusal, so that it is worth a search."""
        conversation = draft.conversation
        if refusals.named_option(error, self._request):
            return False
        if error.failure is Failure.BAD_REASONING and not (conversation.log or draft.unanswered):
            return False  # a first turn has no earlier reasoning to repair
        roles = [entry.role for entry in conversation.log] + [Role.USER] * draft.before_user
        return (
            error.failure is not Failure.REJECTED
            or bool(draft.unanswered)
            or _is_long(draft)
            or any(one is other for one, other in pairwise(roles))
            or any(opened.result for opened in conversation.state.round)
            or conversation.pinned.pin.listed is not None  # the model may take no appended tools
            or await self._steps.commits.follows_a_refusal(self._turn)
        )

    async def _after_accepted_probe(self, draft: Draft, error: ProviderError) -> Draft | None:
        """Return what to send if a probe of the refused request was accepted, or None to give up.

        The refusal then came by chance, or is about the limit on the reply, which a probe lowers.
        """
        if error.ambiguous:
            return None
        is_long = _is_long(draft)
        if not self._sent_again:
            self._sent_again = True
            recurs = is_long and await self._steps.commits.follows_a_refusal(self._turn)
            return draft if recurs or error.failure is not Failure.REJECTED else None
        sampling = self._request.sampling
        if not is_long or await self._accepts(draft, self._prepared, sampling):
            return None
        fits_alone = await self._accepts(_without_history(draft), self._prepared, sampling)
        return await self._shorter(draft, error) if fits_alone else None

    async def _without_huge_files(
        self, search: RefusalSearch, draft: Draft, error: ProviderError
    ) -> Draft | None:
        """Leave out the unanswered files that are too large by themselves, where no compaction helps."""
        if not any(message.attachments for message in draft.unanswered):
            return None
        found = await search.run(_without_history(draft), error)
        if isinstance(found, Draft) and found.unanswered != draft.unanswered:
            return draft.replace(unanswered=found.unanswered)
        return None

    async def _shorter(self, draft: Draft, error: ProviderError) -> Draft:
        self.stored = await self._overflow.make_room(error, self.stored)
        return draft.replace(conversation=self.stored)

    async def _refused_field(self, draft: Draft, error: ProviderError) -> str | None:
        """Find by probes which attachment or option was refused, unless the error names one."""
        prepared, conversation, options = self._prepared, draft.conversation, self._request.options
        fields = refusals.attached(prepared.input)
        if refusals.named_field(error, self._request) or not (fields or options):
            return None
        accepts = partial(self._accepts, draft, prepared)
        sampling = self._probe_sampling
        if await accepts(sampling):
            own_limit = "max_output_tokens" in options and not await accepts(self._request.sampling)
            return "options.max_output_tokens" if own_limit else None
        for field in fields:
            plain = prepared.replace(input=refusals.without_attachments(prepared.input, field))
            if await self._accepts(self._draft_of(conversation, plain), plain, sampling):
                return field
        for option in options:
            if hasattr(conversation.setup.choices, option):
                choices = conversation.setup.choices.replace(**{option: None})
                trial = draft.replace(conversation=self._steps.prefixes.with_choices(conversation, choices))
                helped = await self._accepts(trial, prepared, sampling)
            else:
                usual = sampling.replace(**{option: getattr(Sampling(), option)})
                helped = option != "max_output_tokens" and await accepts(usual)
            if helped:
                return f"options.{option}"
        return None

    async def _accepts(self, trial: Draft, prepared: PreparedInput, sampling: Sampling) -> bool:
        try:
            await self._send(trial, prepared, sampling)
        except ProviderError as error:
            if not error.failure.about_the_request:
                raise
            return False
        return True

    async def _send(self, trial: Draft, prepared: PreparedInput, sampling: Sampling) -> None:
        given = self._input_of(trial, prepared)
        await self._call(trial.conversation, given, Purpose.PROBE, CallOptions(sampling))

    def _has_old_results(self, prepared: PreparedInput) -> bool:
        """Return whether the client resends tool results that got no reply, and has gone on past them."""
        return self._request.client.resends_history and bool(prepared.input.results and prepared.input.parts)

    def _draft_of(self, conversation: Conversation, prepared: PreparedInput) -> Draft:
        results = (Message(Role.TOOL, prepared.input.results),) * self._has_old_results(prepared)
        return Draft(conversation, results + prepared.earlier, before_user=bool(prepared.input.parts))

    def _input_of(self, draft: Draft, prepared: PreparedInput) -> PreparedInput:
        """Return the input with the draft's repairs, for the model. The transcript gets it unrepaired."""
        if not self._has_old_results(prepared):
            return prepared.replace(earlier=draft.unanswered)
        given = prepared.input.replace(results=draft.unanswered[0].results)
        return prepared.replace(input=given, earlier=draft.unanswered[1:])


def _is_long(draft: Draft) -> bool:
    """Return whether the history has `_SUSPECT_TOKENS`, as any that holds an attachment does."""
    return log_parts.tokens(draft.conversation.log) >= _SUSPECT_TOKENS


def _without_history(draft: Draft) -> Draft:
    return draft.replace(conversation=repairs.without_history(draft.conversation))

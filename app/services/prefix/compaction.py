"""Replaces a log's older part with a summary, which the provider writes from its warm cache."""

from collections.abc import Sequence
from contextlib import suppress

from app.errors import Problem
from app.providers import Failure, ProviderError
from app.services.conversation import log_parts
from app.services.conversation.conversations import Conversation
from app.services.conversation.log_parts import tokens
from app.services.conversation.refusal_search import PROBE_TOKENS, Finding, RefusalSearch
from app.services.conversation.repairs import Draft
from app.services.model_calls.caller import ModelCaller
from app.services.model_calls.targets import Target
from app.services.prefix import summaries
from app.services.runtime.leases import Lease
from app.values.base import Clock
from app.values.calls import CallOptions, Purpose, Sampling, Stop
from app.values.idle import Summary
from app.values.messages import Message, Role, ToolCall, ToolResult, estimate_tokens, text_tokens
from app.values.parity import Cause, Timing
from app.values.profile import ProfileConfig

_RESULT_FOLLOWS = "This call's result will follow the summary."
_NO_TOOLS_NOW = "This call was not run: only the summary is wanted now."

_OPENING_ENTRIES = 2
_ATTEMPTS = 2
_SIZES = 8
_SHRINK = 0.6
"""A summary request that overflows is tried in up to `_SIZES` sizes, each this share of the last."""


class NothingToCompact(Problem):
    def __init__(self, why: str) -> None:
        super().__init__(409, "nothing_to_compact", f"The history is unchanged: {why}.")


class SummaryFailed(Problem):
    def __init__(self, why: str) -> None:
        super().__init__(502, "summary_failed", f"The history is unchanged: {why}. Try again.")
        self.why = why


def prefix_tokens(conversation: Conversation) -> int:
    prefix = conversation.pinned
    return text_tokens(prefix.static, prefix.session) + estimate_tokens(len(prefix.pin.rendered))


def prompt_tokens(conversation: Conversation) -> int:
    """Return the prompt's size: the provider's last count, plus an estimate for the entries since."""
    baseline = conversation.state.baseline
    if baseline and baseline.input_tokens and baseline.generation == conversation.state.generation:
        # After a server tool's loop, the provider has also counted what the tools found.
        added = tokens(conversation.log[baseline.length :])
        return max(baseline.input_tokens + added, baseline.held_tokens or 0)
    return prefix_tokens(conversation) + tokens(conversation.log)


def threshold(config: ProfileConfig, target: Target) -> int | None:
    if target.window is None:
        return None
    return int((target.window - target.max_output_tokens) * config.compaction.threshold)


def check_fits(conversation: Conversation, target: Target, incoming: int) -> None:
    """Refuse what no compaction could make room for."""
    limit, fixed = threshold(conversation.pinned_version.config, target), prefix_tokens(conversation)
    if limit is None or target.window is None:
        return
    if fixed >= limit:
        raise Problem(
            413,
            "prompt_too_large",
            f"The system prompt and tools alone take about {fixed} tokens, and the history is compacted at "
            f"{limit}. Shorten them, or raise the profile's context_window or compaction threshold.",
        )
    if fixed + incoming > target.window:
        raise Problem(
            413,
            "input_too_large",
            f"This input is too large: about {incoming} tokens, where the context window has room for "
            f"{target.window - fixed}. Send less at once.",
        )


def is_due(conversation: Conversation, target: Target, incoming: int) -> bool:
    limit, state = threshold(conversation.pinned_version.config, target), conversation.state
    if limit is None or state.length <= state.compact_after or just_compacted(conversation):
        return False
    if state.warming is not None and state.warming.first:  # a first turn never compacts, warmed or not
        return False
    return prompt_tokens(conversation) + incoming > limit


def just_compacted(conversation: Conversation) -> bool:
    """Return whether no reply has been committed since the last compaction."""
    state = conversation.state
    declared = any(declared.cause is Cause.COMPRESSION for declared in state.declared)
    return declared or (state.warming is not None and state.warming.compacted)


def idle_tail_start(conversation: Conversation, when_idle: int) -> int:
    wanted = summaries.idle_tail(when_idle)
    start = log_parts.tail_start(conversation.log, wanted, wanted * summaries.IDLE_TAIL_STRETCH)
    return _before_open_calls(conversation, start)


def _before_open_calls(conversation: Conversation, tail: int) -> int:
    """Move the tail's start back so that open calls stay in the log, for their results to follow."""
    return min(tail, len(conversation.log) - 1) if conversation.state.round else tail


def _room(conversation: Conversation, target: Target) -> int:
    """Return how many tokens the history may take before it is compacted."""
    limit = threshold(conversation.pinned_version.config, target) or prompt_tokens(conversation)
    return limit - prefix_tokens(conversation)


class Compactor:
    def __init__(self, caller: ModelCaller, clock: Clock) -> None:
        self._caller = caller
        self._clock = clock

    async def compact(
        self,
        lease: Lease,
        conversation: Conversation,
        target: Target,
        *,
        keep_tail: bool = True,
        too_large: Failure = Failure.OVERFLOW,
    ) -> Conversation:
        """Return the conversation with a shorter log. Only the cost of the calls is stored here.

        `too_large` is how this provider has been seen to refuse a request for its size.
        """
        log, room = conversation.log, _room(conversation, target)
        tail = (
            log_parts.tail_start(log, *summaries.compaction_tail(tokens(log), room))
            if keep_tail
            else len(log)
        )
        tail = _before_open_calls(conversation, tail)
        if tail <= (_OPENING_ENTRIES if just_compacted(conversation) else 0):
            raise NothingToCompact("it is too short")

        instruction = summaries.instruction(summaries.most_words(target, room if target.window else None))
        text, covered = await self._summarise(
            lease, _free_to_write(conversation), target, instruction, too_large
        )
        summary = Summary(text, min(tail, covered))
        # Only the last resort has to pay for the summary's wrapping too.
        size = text_tokens(text) if keep_tail else tokens(summaries.opening(conversation, summary))
        if size >= tokens(log[: summary.tail]):
            raise NothingToCompact("the summary is no shorter than the messages that it would replace")
        # The summary has met any expiry, so what the next request loses is the compaction's.
        now = self._clock()
        conversation = conversation.replace(session=conversation.session.replace(touched_at=now))
        return summaries.applied(conversation, summary, target, room, now, Timing.FORCED)

    async def idle_summary(self, conversation: Conversation, target: Target, when_idle: int) -> Summary:
        """Write a summary for later use. It needs no lease, since it changes nothing."""
        if _free_to_write(conversation).prefix != conversation.prefix:
            raise NothingToCompact("under this session's settings a summary could not read the cache")
        instruction = summaries.instruction(summaries.most_words(target, when_idle))
        pending = _results([opened.call for opened in conversation.state.round], _RESULT_FOLLOWS)
        text = await self._ask(conversation, pending, instruction, Purpose.IDLE_SUMMARY)
        tail = idle_tail_start(conversation, when_idle)
        if text_tokens(text) >= tokens(conversation.log[:tail]):
            raise NothingToCompact("the summary is no shorter than the messages that it would replace")
        return Summary(text, tail)

    def use_idle_summary(self, conversation: Conversation, target: Target, summary: Summary) -> Conversation:
        room = _room(conversation, target)
        return summaries.applied(conversation, summary, target, room, self._clock(), Timing.WAITED)

    async def _summarise(
        self,
        lease: Lease,
        conversation: Conversation,
        target: Target,
        instruction: Message,
        too_large: Failure,
    ) -> tuple[str, int]:
        """Return a summary and how many entries it covers: all, unless that request would itself overflow.

        What the provider is shown to refuse is left out of this request, so that the rest can be summarised.
        """
        part, waiting = conversation.with_state(round=()), [c.call for c in conversation.state.round]
        covered, pending = len(part.log), _results(waiting, _RESULT_FOLLOWS)

        async def probe(trial: Draft) -> None:
            messages = [*(pending if trial.conversation.log else ()), instruction]
            options = CallOptions(Sampling(max_output_tokens=PROBE_TOKENS))
            await self._caller.call(trial.conversation, messages, Purpose.PROBE, options, lease=lease)

        search = RefusalSearch(probe, binds_reasoning=target.traits.binds_reasoning)
        for _ in range(_SIZES):
            try:
                return await self._ask(part, pending, instruction, Purpose.COMPACTION, lease), covered
            except ProviderError as failed:
                error = failed.detached()
            found = await _remedy(search, Draft(part, before_user=not pending), error, too_large)
            if isinstance(found, Draft):
                part = found.conversation
                continue
            whole = conversation.log[:covered] if len(part.log) != covered else part.log
            log = log_parts.oldest_part(conversation.wire, whole, int(log_parts.size(whole) * _SHRINK))
            part, covered = part.replace(log=log), len(log)
            pending = pending if covered == len(conversation.log) else []
        raise SummaryFailed("even a small part of it is too large for the provider")

    async def _ask(
        self,
        part: Conversation,
        pending: list[Message],
        instruction: Message,
        purpose: Purpose,
        lease: Lease | None = None,
    ) -> str:
        for _ in range(_ATTEMPTS):
            answer = await self._caller.call(
                part, [*pending, instruction], purpose, CallOptions(), lease=lease
            )
            reply = answer.reply
            if reply.text.strip() and not reply.calls and reply.stop is Stop.END:
                return reply.text.strip()
            if reply.stop is Stop.LENGTH:
                raise SummaryFailed("the model's summary was cut off; max_output_tokens may be too low")
            if reply.entry is not None and reply.calls:
                # The same request would get the same call, and taking the tools away would lose the cache.
                part = part.replace(log=(*part.log, *answer.sent, reply.entry))
                pending = _results(reply.calls, _NO_TOOLS_NOW)
        why = "called a tool" if reply.calls else "refused" if reply.stop is Stop.REFUSAL else "wrote nothing"
        raise SummaryFailed(f"asked for a summary, the model {why}")


def _free_to_write(conversation: Conversation) -> Conversation:
    """Lift any demand for a tool call or for JSON, under which no summary can be written."""
    prefix = conversation.pinned
    return conversation.replace(
        prefix=prefix.replace(settings=conversation.wire.for_plain_text(prefix.settings))
    )


async def _remedy(
    search: RefusalSearch, draft: Draft, error: ProviderError, too_large: Failure
) -> Draft | Finding:
    """Return a repaired draft, or `TOO_LONG`. Raises if the summary request failed for another reason."""
    if error.failure is Failure.OVERFLOW or (error.failure is too_large and not error.ambiguous):
        return Finding.TOO_LONG
    if error.failure.about_the_request or error.ambiguous:
        with suppress(ProviderError):
            found = await search.run(draft, error)
            if isinstance(found, Draft) or found is Finding.TOO_LONG:
                return found
    raise SummaryFailed(f"the summary request failed ({error.detail})")


def _results(calls: Sequence[ToolCall], text: str) -> list[Message]:
    return [Message(Role.TOOL, tuple(ToolResult(call.id, text) for call in calls))] if calls else []

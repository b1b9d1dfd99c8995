"""Replaces a log's older part with a summary, which the provider writes from its warm cache."""

from collections.abc import Sequence

from app.errors import Problem
from app.providers import Failure, ProviderError
from app.services import prompt
from app.services.conversation import history, log_parts, repairs
from app.services.conversation.conversations import Conversation
from app.services.conversation.log_parts import tokens
from app.services.model_calls.caller import ModelCaller
from app.services.model_calls.ledger import Ledger
from app.services.model_calls.targets import Target
from app.services.prefix.builder import Prefixes
from app.services.runtime.leases import Lease
from app.values.base import Clock
from app.values.calls import CallOptions, Purpose, Stop
from app.values.messages import Message, Role, ToolCall, ToolResult, estimate_tokens, text_tokens
from app.values.parity import Cause, Declared
from app.values.profile import ProfileConfig

_INSTRUCTION = """\
This conversation is about to be shortened. Write the summary that will replace it. You will go on from \
the summary and the last few messages alone, so keep all that you would need: the user's goals and \
constraints, decisions and their reasons, names, numbers and identifiers exactly as given, what tools \
returned that still matters, what is done and what is still open. If an earlier summary stands above, \
carry forward what still holds. Use at most {words} words. Reply with the summary only, and call no tool."""
_ACKNOWLEDGEMENT = "I have read the summary and will go on from it."
_RESULT_FOLLOWS = "This call's result will follow the summary."
_NO_TOOLS_NOW = "This call was not run: only the summary is wanted now."

_TAIL_SHARE = 0.15
_OPENING_ENTRIES = 2
_PAUSE_ENTRIES = 8
MIN_WORDS = 20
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


def prefix_tokens(conversation: Conversation) -> int:
    prefix = conversation.pinned
    return text_tokens(prefix.static, prefix.session) + estimate_tokens(len(prefix.pin.rendered))


def prompt_tokens(conversation: Conversation) -> int:
    """The provider's last count, plus an estimate for the entries since."""
    baseline = conversation.state.baseline
    if baseline and baseline.input_tokens and baseline.generation == conversation.state.generation:
        return baseline.input_tokens + tokens(conversation.log[baseline.length :])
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
    return prompt_tokens(conversation) + incoming > limit


def just_compacted(conversation: Conversation) -> bool:
    return Declared(Cause.COMPRESSION) in conversation.state.declared


class Compactor:
    def __init__(self, caller: ModelCaller, ledger: Ledger, prefixes: Prefixes, clock: Clock) -> None:
        self._caller = caller
        self._ledger = ledger
        self._prefixes = prefixes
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
        """The conversation with a shorter log. Only the calls' cost is stored here.

        `too_large` is how this provider has been seen to refuse a request for its size.
        """
        log, state = conversation.log, conversation.state
        limit = threshold(conversation.pinned_version.config, target) or prompt_tokens(conversation)
        room = limit - prefix_tokens(conversation)
        tail = len(log)
        if keep_tail:
            tail = log_parts.tail_start(log, min(room, tokens(log)) * _TAIL_SHARE, room / 3)
        if state.round:
            tail = min(tail, len(log) - 1)  # the open calls stay, for their results to follow
        if tail <= (_OPENING_ENTRIES if just_compacted(conversation) else 0):
            raise NothingToCompact("it is too short")

        instruction = _instruction(conversation, target)
        summary, covered = await self._summarise(
            lease, self._free_to_write(conversation), instruction, too_large
        )
        tail = min(tail, covered)
        opening = [Message.of(Role.USER, prompt.summary_block(summary))]
        if tail == len(log) or log[tail].role is not Role.ASSISTANT:
            opening.append(Message.of(Role.ASSISTANT, _ACKNOWLEDGEMENT))
        entries = [conversation.wire.encode(message) for message in opening]
        # Only the last resort has to pay for the summary's wrapping too.
        if (text_tokens(summary) if keep_tail else tokens(entries)) >= tokens(log[:tail]):
            raise NothingToCompact("the summary is no shorter than the messages that it would replace")

        compacted = conversation.rewritten([*entries, *log[tail:]]).declaring(Declared(Cause.COMPRESSION))
        if target.traits.binds_reasoning:
            compacted = history.without_reasoning(compacted)
        # Where a summary alone fills the room, every turn would otherwise pay for a summary and a miss.
        pause = len(compacted.log) + _PAUSE_ENTRIES if tokens(entries) > room / 2 else 0
        return compacted.with_state(
            compactions=state.compactions + 1, compacted_at=self._clock(), compact_after=pause
        )

    def _free_to_write(self, conversation: Conversation) -> Conversation:
        """Lift a client's demand for a tool call or for JSON, under which no summary can be written."""
        choices = conversation.setup.choices
        if choices.tool_choice not in (None, "auto", "none"):
            choices = choices.replace(tool_choice="none")
        if choices.response_format not in (None, {"type": "text"}):
            choices = choices.replace(response_format=None)
        return self._prefixes.with_choices(conversation, choices)

    async def _summarise(
        self, lease: Lease, conversation: Conversation, instruction: Message, too_large: Failure
    ) -> tuple[str, int]:
        """The summary, and how many entries it covers: all, unless that request would itself overflow."""
        log, waiting = conversation.log, [opened.call for opened in conversation.state.round]
        for _ in range(_SIZES):
            part = conversation.replace(log=log)
            try:
                pending = _results(waiting if len(log) == len(conversation.log) else (), _RESULT_FOLLOWS)
                return await self._ask(lease, part, pending, instruction), len(log)
            except ProviderError as error:
                may_be_attachment = error.failure in (Failure.BAD_ATTACHMENT, Failure.REJECTED)
                if may_be_attachment and (attached := len(repairs.attachments(part))):
                    log = history.without_reasoning(repairs.without_attachments(part, range(attached))).log
                    continue
                if error.failure not in (Failure.OVERFLOW, too_large):
                    raise SummaryFailed(f"the summary request failed ({error.detail})") from None
            log = log_parts.oldest_part(conversation.wire, log, int(log_parts.size(log) * _SHRINK))
        raise SummaryFailed("even a small part of it is too large for the provider")

    async def _ask(
        self, lease: Lease, part: Conversation, pending: list[Message], instruction: Message
    ) -> str:
        for _ in range(_ATTEMPTS):
            call = self._caller.call(part, [*pending, instruction], Purpose.COMPACTION, CallOptions())
            answer = await lease.unless_stopped(call)
            await self._ledger.book(part, answer)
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


def _instruction(conversation: Conversation, target: Target) -> Message:
    most = target.max_output_tokens
    if (limit := threshold(conversation.pinned_version.config, target)) is not None:
        most = min(most, (limit - prefix_tokens(conversation)) // 3)
    text = _INSTRUCTION.format(words=max(most // 2, MIN_WORDS))
    return Message.of(Role.USER, prompt.context_block({}, [text]))


def _results(calls: Sequence[ToolCall], text: str) -> list[Message]:
    return [Message(Role.TOOL, tuple(ToolResult(call.id, text) for call in calls))] if calls else []

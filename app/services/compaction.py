"""Replaces a log's older part with a summary, which the provider writes from its warm cache."""

from collections.abc import Sequence

from app.errors import Problem
from app.providers import Failure, ProviderError
from app.services import history, prompt
from app.services.calls import Calls
from app.services.conversations import Conversation
from app.services.leases import Lease
from app.services.targets import Target
from app.services.tools import rounds
from app.values.base import Clock
from app.values.calls import CallOptions, Purpose, Stop
from app.values.messages import Entry, Message, Role, estimate_tokens
from app.values.parity import Cause, Declared

_INSTRUCTION = """\
This conversation is about to be shortened. Write the summary that will replace it. You will go on from \
the summary and the last few messages alone, so keep all that you would need: the user's goals and \
constraints, decisions and their reasons, names, numbers and identifiers exactly as given, what tools \
returned that still matters, what is done and what is still open. If an earlier summary stands above, \
carry forward what still holds. Be brief. Reply with the summary only, and call no tool."""
_ACKNOWLEDGEMENT = "I have read the summary and will go on from it."

_TAIL_SHARE = 0.2
_ATTEMPTS = 2
_HALVINGS = 4


class NothingToCompact(Problem):
    def __init__(self, why: str) -> None:
        super().__init__(409, "nothing_to_compact", f"The history is unchanged: {why}.")


class SummaryFailed(Problem):
    def __init__(self, why: str) -> None:
        super().__init__(502, "summary_failed", f"The history is unchanged: {why}. Try again.")


def prefix_tokens(conversation: Conversation) -> int:
    prefix = conversation.pinned
    return estimate_tokens(len(prefix.static) + len(prefix.session) + len(prefix.pin.rendered))


def prompt_tokens(conversation: Conversation) -> int:
    """The provider's last count, plus an estimate for the entries since."""
    baseline = conversation.state.baseline
    if baseline and baseline.input_tokens and baseline.generation == conversation.state.generation:
        return baseline.input_tokens + _tokens(conversation.log[baseline.length :])
    return prefix_tokens(conversation) + _tokens(conversation.log)


def threshold(conversation: Conversation, target: Target) -> int | None:
    if target.window is None:
        return None
    return int((target.window - target.max_output_tokens) * conversation.own.config.compaction.threshold)


def check_fits(conversation: Conversation, target: Target, incoming: int) -> None:
    """Refuse what no compaction could make room for."""
    limit, fixed = threshold(conversation, target), prefix_tokens(conversation)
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
    limit, state = threshold(conversation, target), conversation.state
    if limit is None or state.length <= state.compact_after or just_compacted(conversation):
        return False
    return prompt_tokens(conversation) + incoming > limit


def just_compacted(conversation: Conversation) -> bool:
    return Declared(Cause.COMPRESSION) in conversation.state.declared


class Compactor:
    def __init__(self, calls: Calls, clock: Clock) -> None:
        self._calls = calls
        self._clock = clock

    async def compact(
        self, lease: Lease, conversation: Conversation, target: Target, *, keep_tail: bool = True
    ) -> Conversation:
        """The conversation with a shorter log. Only the calls' cost is stored here."""
        log = conversation.log
        room = (threshold(conversation, target) or prompt_tokens(conversation)) - prefix_tokens(conversation)
        tail = _tail_start(
            log, min(room, _tokens(log)) * _TAIL_SHARE if keep_tail else 0, room / 3 * keep_tail
        )
        if conversation.state.round:
            tail = min(tail, len(log) - 1)  # the open calls stay, for their results to follow
        if tail == 0:
            raise NothingToCompact("it is too short")

        summary, covered = await self._summarise(lease, conversation)
        tail = min(tail, covered)
        opening = [Message.of(Role.USER, prompt.summary_block(summary))]
        if tail == len(log) or log[tail].role is not Role.ASSISTANT:
            opening.append(Message.of(Role.ASSISTANT, _ACKNOWLEDGEMENT))
        entries = [conversation.wire.encode(message) for message in opening]
        if _tokens(entries) >= _tokens(log[:tail]):
            raise NothingToCompact("the summary is no shorter than the messages that it would replace")

        compacted = conversation.rewritten([*entries, *log[tail:]]).declaring(Declared(Cause.COMPRESSION))
        if target.traits.binds_reasoning:
            compacted = history.without_reasoning(compacted)
        count = conversation.state.compactions + 1
        return compacted.with_state(compactions=count, compacted_at=self._clock(), compact_after=0)

    async def _summarise(self, lease: Lease, conversation: Conversation) -> tuple[str, int]:
        """The summary, and how many entries it covers: all, unless that request would itself overflow."""
        instruction = Message.of(Role.USER, prompt.context_block({}, [_INSTRUCTION]))
        part, closing = conversation, rounds.closing_messages(conversation.state)
        attempts = halvings = 0
        while True:
            call = self._calls.call(part, [*closing, instruction], Purpose.COMPACTION, CallOptions())
            try:
                answer = await lease.unless_stopped(call)
            except ProviderError as error:
                end = _older_part(part.log)
                halvings += 1
                if error.failure is not Failure.OVERFLOW or end == 0 or halvings > _HALVINGS:
                    raise SummaryFailed(f"the summary request failed ({error.detail})") from None
                part, closing = part.but(log=part.log[:end]), []
                continue
            await self._calls.book(conversation, answer)
            reply = answer.reply
            if reply.text.strip() and not reply.calls and reply.stop is Stop.END:
                return reply.text.strip(), len(part.log)
            attempts += 1
            if attempts == _ATTEMPTS or reply.stop is Stop.LENGTH:
                why = "called a tool" if reply.calls else "was cut off" if reply.text.strip() else "was blank"
                raise SummaryFailed(f"the model's summary {why}")


def _tokens(entries: Sequence[Entry]) -> int:
    return sum([entry.tokens for entry in entries])


def _cuts(log: Sequence[Entry]) -> list[int]:
    """Where a log can be split without parting a call from its result, or a note from its message."""
    return [
        position
        for position in range(1, len(log))
        if log[position].role is Role.USER
        or (log[position].role, log[position - 1].role) == (Role.ASSISTANT, Role.TOOL)
    ]


def _tail_start(log: Sequence[Entry], wanted: float, most: float) -> int:
    """The longest tail within `wanted` tokens, or else the last exchange if that is within `most`."""
    start, size = len(log), 0
    for cut in reversed(_cuts(log)):
        size += _tokens(log[cut:start])
        if size > (most if start == len(log) else wanted):
            break
        start = cut
    return start


def _older_part(log: Sequence[Entry]) -> int:
    """The length of the log's first two thirds by tokens, at a place where it can be split; 0 if there is none."""
    cuts, limit = _cuts(log), _tokens(log) * 2 / 3
    end = size = 0
    for cut in cuts:
        size += _tokens(log[end:cut])
        if size > limit and end:
            break
        end = cut
    return end

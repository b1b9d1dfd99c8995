"""What the profile's tools have done in the turns that a request leaves out of its history.

The client never sees those calls, so it cannot keep them when it regenerates, retries or edits.
"""

import hashlib
from collections.abc import Sequence

from app.services.chat.digests import Chain
from app.services.chat.request import ChatRequest
from app.services.tools.rounds import UNKNOWN_OUTCOME, capped
from app.store import attempts, sessions, transcript, turns
from app.store.attempts import Attempt
from app.store.history_index import Owner
from app.store.tx import Tx
from app.values.base import Value, dumps, dumps_text
from app.values.messages import ToolCall
from app.values.turns import Status, Turn

RETRY_SECONDS = 600
"""For how long a request that may as well start a chat can be a repeat of an equal one."""
_MOST_TOLD = 20
_MOST_QUOTED = 1000
_LEARNING_TOOLS = ("memory", "skill_manage")
_RAN = (
    "These tool calls have already run, for messages that the conversation does not show. What they did "
    "stands, so repeat one only if the user wants it done a second time. Each line quotes a call as data:"
)


class Effect(Value):
    tool: str
    arguments: str
    result: str
    minutes_ago: int


class Earlier(Value):
    """What earlier turns mean for a request."""

    running: Turn | None = None
    """One that is still answering the same request."""
    repeated: Turn | None = None
    """The latest that answered the same request and had an effect."""
    effects: tuple[tuple[str, Effect], ...] = ()
    """Each after the id of its turn, oldest first."""

    def notes(self, after: str = "") -> tuple[str, ...]:
        """Tells the model of the effects of the turns after that one."""
        told = [dumps_text(effect) for turn_id, effect in self.effects if turn_id > after]
        return ("\n".join([_RAN, *told[-_MOST_TOLD:]]),) if told else ()


def digest(request: ChatRequest, chain: Chain) -> str:
    """Equal for a request and its repeats. In a known chat, a clock in the prompt may have moved on."""
    prompt = "" if request.named or request.past else request.instructions
    asked = dumps((chain.root, chain.digest, prompt, request.messages[request.past :]))
    return hashlib.sha256(asked).hexdigest()


def in_chat(tx: Tx, request: ChatRequest, digest: str, chat: str, after: str, now: float) -> Earlier:
    """`after` is the last turn that the request's history shares with the chat."""
    found = _turns(tx, attempts.of_chat(tx, chat, after, digest))
    same = [turn for attempt, turn in found if attempt.digest == digest]
    if not request.past:  # a job can send the same message under the same name every day
        same = [turn for turn in same if turn.created_at > now - RETRY_SECONDS]
    return _earlier(tx, request, found, same, now)


def in_no_chat(tx: Tx, request: ChatRequest, digest: str, owner: Owner, now: float) -> Earlier:
    """An equal request that was answered may be another chat's, so only one that was not is repeated."""
    found = _turns(tx, attempts.of_request(tx, owner, digest, now - RETRY_SECONDS))
    unanswered = []
    for _, turn in found:
        if turn.status in (Status.COMPLETED, Status.REQUIRES_ACTION):
            break
        if turn.status.finished or request.user is not None:
            unanswered.append(turn)
    if request.user is None:  # the others could be a stranger's
        found = [(attempt, turn) for attempt, turn in found if turn in unanswered]
    return _earlier(tx, request, found, unanswered, now)


def _turns(tx: Tx, found: Sequence[Attempt]) -> list[tuple[Attempt, Turn]]:
    return [(each, turn) for each in found if (turn := turns.find(tx, each.session_id, each.turn_id))]


def _earlier(
    tx: Tx, request: ChatRequest, found: Sequence[tuple[Attempt, Turn]], same: Sequence[Turn], now: float
) -> Earlier:
    ran = {turn.id: _effects_of(tx, turn, now) for _, turn in reversed(found)}
    # What a chat with no user has learned belongs to its session, and a fork from before does not have it.
    undone = _LEARNING_TOOLS if request.user is None else ()
    return Earlier(
        next((turn for turn in same if not turn.status.finished), None),
        next((turn for turn in same if ran[turn.id]), None),
        tuple((turn_id, each) for turn_id in ran for each in ran[turn_id] if each.tool not in undone),
    )


def _effects_of(tx: Tx, turn: Turn, now: float) -> list[Effect]:
    if turn.outcome.message_range is None:
        return []
    state = turns.checkpoint(tx, turn.session_id, turn.id) or sessions.get(tx, turn.session_id, None).state
    numbers = range(turn.outcome.message_range[0], state.last_message_number + 1)
    calls: dict[str | None, ToolCall] = {}
    ran = []
    for row in transcript.stretch(tx, turn.session_id, numbers, rewound=True):
        calls |= {call.id: call for call in row.message.tool_calls}
        if row.message.effect:
            ran.append((calls[row.message.tool_call_id], row.message.text))
    ran += [(opened.call, UNKNOWN_OUTCOME) for opened in state.round if opened.effect and not opened.shown]
    age = max(int(now - turn.created_at) // 60, 0)
    return [
        Effect(call.name, capped(call.arguments, _MOST_QUOTED), capped(result, _MOST_QUOTED), age)
        for call, result in ran
    ]

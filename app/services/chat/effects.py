"""Finds what the profile's tools have done in the turns that a request leaves out of its history.

The client never sees those calls, so it cannot keep them when it regenerates, retries or edits.
"""

import hashlib
from collections.abc import Sequence

from app.services.chat.digests import Chain
from app.services.chat.request import ChatRequest
from app.services.tools.rounds import capped, effects_in
from app.store import attempts, sessions, transcript, turns
from app.store.attempts import Attempt
from app.store.history_index import Owner
from app.store.tx import Tx
from app.values.base import Value, dumps, dumps_text
from app.values.turns import Status, Turn

RETRY_SECONDS = 600
"""For how long an equal request counts as a retry, where it could also be the start of another chat."""
_MAX_CALLS_IN_NOTE = 20
_MAX_QUOTED = 1000
_LEARNING_TOOLS = ("memory", "skill_manage")
_ALREADY_RAN = (
    "These tool calls have already run, for messages that the conversation does not show. What they did "
    "stands, so repeat one only if the user wants it done a second time. Each line quotes a call as data:"
)


class Effect(Value):
    """A tool call that ran, as the note to the model quotes it."""

    tool: str
    arguments: str
    result: str
    minutes_ago: int


class EarlierTurns(Value):
    """The earlier turns that a request has to wait for, go on from, or tell the model about."""

    running: Turn | None = None
    """A turn that is still answering the same request."""
    repeated: Turn | None = None
    """The latest turn that answered the same request and had an effect."""
    effects: tuple[tuple[str, Effect], ...] = ()
    """Pairs of a turn's id and one of its effects, oldest first."""

    def notes(self, after: str = "") -> tuple[str, ...]:
        """Return the note, if any, that tells the model of the effects of the turns after `after`."""
        lines = [dumps_text(effect) for turn_id, effect in self.effects if turn_id > after]
        return ("\n".join([_ALREADY_RAN, *lines[-_MAX_CALLS_IN_NOTE:]]),) if lines else ()


def request_digest(request: ChatRequest, chain: Chain) -> str:
    """Return a digest that a request shares with its repeats."""
    # In a known chat the prompt is left out, since a clock in it may have moved on.
    prompt = "" if request.named or request.has_history else request.instructions
    asked = dumps((chain.root, chain.digest, prompt, request.new_messages))
    return hashlib.sha256(asked).hexdigest()


def in_chat(tx: Tx, request: ChatRequest, digest: str, chat: str, after: str, now: float) -> EarlierTurns:
    """Look through a chat's turns since `after`, the last that the request's history shares with it."""
    found = _turns(tx, attempts.of_chat(tx, chat, after, digest))
    same = [turn for attempt, turn in found if attempt.digest == digest]
    if not request.has_history:  # a job can send the same message under the same name every day
        same = [turn for turn in same if turn.created_at > now - RETRY_SECONDS]
    return _earlier(tx, request, found, same, now)


def in_no_chat(tx: Tx, request: ChatRequest, digest: str, owner: Owner, now: float) -> EarlierTurns:
    """Look through recent equal requests. One that was answered may be another chat's, so is no repeat."""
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
) -> EarlierTurns:
    ran = {turn.id: _effects_of(tx, turn, now) for _, turn in reversed(found)}
    # What a chat with no user has learned belongs to its session, and a fork from before does not have it.
    undone = _LEARNING_TOOLS if request.user is None else ()
    return EarlierTurns(
        running=next((turn for turn in same if not turn.status.finished), None),
        repeated=next((turn for turn in same if ran[turn.id]), None),
        effects=tuple((turn, each) for turn in ran for each in ran[turn] if each.tool not in undone),
    )


def _effects_of(tx: Tx, turn: Turn, now: float) -> list[Effect]:
    if turn.outcome.message_range is None:
        return []
    state = turns.checkpoint(tx, turn.session_id, turn.id) or sessions.get(tx, turn.session_id, None).state
    numbers = range(turn.outcome.message_range[0], state.last_message_number + 1)
    rows = transcript.stretch(tx, turn.session_id, numbers, rewound=True)
    age = max(int(now - turn.created_at) // 60, 0)
    return [
        Effect(call.name, capped(call.arguments, _MAX_QUOTED), capped(result, _MAX_QUOTED), age)
        for _, call, result in effects_in(rows, state)
    ]

"""The turn that takes a session from where it stands to the end of a client's request. Pure functions."""

from app.errors import Invalid
from app.services.chat.digests import digest_of, with_asides, wording_of
from app.services.chat.drift import WITHDRAWN, small_drift
from app.services.chat.matching import Match
from app.services.chat.request import ChatRequest
from app.services.conversation.conversations import Conversation
from app.services.prefix.setup_changes import SetupChange
from app.services.turns.request import TurnRequest
from app.values.base import Value
from app.values.messages import Message, Role, ToolResult
from app.values.turns import TurnInput


class Plan(Value):
    turn: TurnRequest
    instructions: str
    """A digest of the system prompt that is in force once the turn has run."""
    absorbs: bool = False


def as_history(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Not every model takes a system message in mid-conversation."""
    if messages and messages[0].role is Role.TOOL:
        detail = "messages starts with a tool result, but the session has no open call for it."
        raise Invalid("invalid_messages", detail, param="messages")
    return tuple(m.replace(role=Role.USER) if m.role is Role.SYSTEM else m for m in messages)


def plan(request: ChatRequest, sent: str, match: Match, conversation: Conversation) -> Plan:
    """`sent` is the digest of the request's system prompt."""
    fresh = max(request.past, match.stored)
    new = [*request.messages[match.stored : fresh]]
    new += [message for message in request.messages[fresh:] if message.role is not Role.SYSTEM]
    asides = [message.text for message in request.messages[fresh:] if message.role is Role.SYSTEM]

    results: tuple[ToolResult, ...] = new.pop(0).results if new and new[0].role is Role.TOOL else ()
    parts = new.pop().parts if new and new[-1].role is Role.USER else ()
    turn = TurnRequest(
        TurnInput(parts, results),
        _setup_change(request, conversation),
        stream=request.stream,
        idempotency=request.idempotency,
        sampling=request.sampling,
        notes=(*asides, *request.notes),
        earlier=as_history(tuple(new)),
    )
    return _with_instructions(turn, request, sent, match, conversation)


def told(request: ChatRequest, sent: str, match: Match, planned: Plan) -> tuple[str, str]:
    """The `wording` and `extras` of the mark that the turn leaves."""
    indexed = match.indexed
    if indexed and indexed.instructions == planned.instructions:
        wording = indexed.wording
    else:
        wording = wording_of(request.instructions) if planned.instructions == sent else ""
    if indexed is None:
        return wording, with_asides("", request.messages)
    # The earlier prompt may live on, in the prefix or in a note.
    extras = indexed.extras if wording == indexed.wording else digest_of(indexed.extras + indexed.wording)
    return wording, with_asides(extras, request.messages[match.stored :])


def _setup_change(request: ChatRequest, conversation: Conversation) -> SetupChange:
    """A withdrawn tool stays in the pin until a free moment, and a call to it is refused meanwhile."""
    pinned = {tool.name: tool for tool in conversation.prefix.pin.tools} if conversation.prefix else {}
    adds = any(pinned.get(tool.name) != tool for tool in request.tools)
    # Made to call some tool, a model could pick a withdrawn one again and again.
    forced = request.choices.tool_choice == "required"
    keeps = request.session_id is not None and not request.tools and not request.past
    return SetupChange(
        tools=None if keeps else request.tools, tools_now=adds or forced, choices=request.choices
    )


def _with_instructions(
    turn: TurnRequest, request: ChatRequest, sent: str, match: Match, conversation: Conversation
) -> Plan:
    pinned = conversation.setup.instructions
    original = sent if pinned == request.instructions else digest_of(pinned)
    last = match.indexed.instructions if match.indexed else original
    if not request.instructions and (request.session_id or not match.whole):
        return Plan(turn, last)

    absorbing = conversation.prefix is not None and conversation.current_version.config.absorb_drift
    drift = small_drift(pinned, request.instructions) if absorbing else None
    if drift is not None and drift.size:
        # Every user message repeats the note, since a compaction may take the last one away.
        if sent == last and not turn.input.parts:
            return Plan(turn, sent)
        return Plan(turn.replace(notes=(drift.note, *turn.notes)), sent, absorbs=True)

    if drift is None:
        turn = turn.replace(setup_change=turn.setup_change.replace(instructions=request.instructions))
    if last not in (original, sent) or (drift is None and last != original):
        turn = turn.replace(notes=(WITHDRAWN, *turn.notes))
    return Plan(turn, sent)

"""The turn that takes a session from where it stands to the end of a client's request. Pure functions."""

from app.providers import Wire
from app.services.chat.digests import digest_of
from app.services.chat.drift import WITHDRAWN, small_drift
from app.services.chat.edits import with_ids_of
from app.services.chat.history import as_opening
from app.services.chat.matching import Match
from app.services.chat.request import ChatRequest
from app.services.conversation.conversations import Conversation
from app.services.prefix.setup_changes import SetupChange
from app.services.turns.request import CHAT_COMPLETIONS, ExtraInput, TurnRequest
from app.values.base import Value
from app.values.messages import Message, Role, ToolResult
from app.values.turns import TurnInput

_JSON_ONLY = "Reply with one valid JSON object and nothing else: no other text, and no code fence."
_GO_ON = "Go on from where your last message stops, and repeat none of it."


class Plan(Value):
    turn: TurnRequest
    instructions: str
    """A digest of the system prompt that is in force once the turn has run."""
    absorbs: bool = False


def plan(request: ChatRequest, match: Match, conversation: Conversation, wire: Wire) -> Plan:
    """`conversation` ends with the request's last reply."""
    new, awaited = list(request.messages[request.past :]), conversation.state.awaited
    notes: tuple[str, ...] = () if new else (_GO_ON,)
    aside = new.pop().text if new and new[-1].role is Role.SYSTEM else ""
    results: tuple[ToolResult, ...] = ()
    if new and new[0].role is Role.TOOL and (awaited or request.by_id):
        results = with_ids_of(awaited if request.past else (), new.pop(0).results)
    said = as_opening(new.pop()) if new and not new[-1].from_system else Message(Role.USER)

    choices = request.choices
    if not wire.json_mode and (choices.response_format or {}).get("type") == "json_object":
        choices, notes = choices.replace(response_format=None), (*notes, _JSON_ONLY)
    turn = TurnRequest(
        TurnInput(said.parts, results),
        _setup_change(request, match, conversation).replace(choices=choices),
        stream=request.stream,
        idempotency=request.idempotency,
        sampling=request.sampling,
        extra=ExtraInput(notes, tuple(map(as_opening, new)), said.name, aside),
        client=CHAT_COMPLETIONS.replace(resends_history=bool(request.past) or not request.by_id),
    )
    return _with_instructions(turn, request, match, conversation)


def _setup_change(request: ChatRequest, match: Match, conversation: Conversation) -> SetupChange:
    """A withdrawn tool stays in the pin until a free moment, and a call to it is refused meanwhile."""
    pinned = {tool.name: tool for tool in conversation.prefix.pin.tools} if conversation.prefix else {}
    adds = any(pinned.get(tool.name) != tool for tool in request.tools)
    # Made to call some tool, a model could pick a withdrawn one again and again.
    forced = request.choices.tool_choice == "required"
    keeps = request.by_id and not request.tools and not request.past
    return SetupChange(tools=None if keeps else request.tools, tools_now=adds or forced or match.is_guess)


def _with_instructions(
    turn: TurnRequest, request: ChatRequest, match: Match, conversation: Conversation
) -> Plan:
    pinned, sent = conversation.setup.instructions, digest_of(request.instructions)
    original = sent if pinned == request.instructions else digest_of(pinned)
    last = match.mark.instructions if match.mark else original
    if not request.instructions and (request.by_id or not match.whole):
        return Plan(turn, last)

    absorbing = conversation.prefix is not None and conversation.current_version.config.absorb_drift
    drift = small_drift(pinned, request.instructions, anonymous=request.is_anonymous) if absorbing else None
    if drift is not None and drift.removed and match.is_guess:  # what reads as a clock may be another's
        drift = None
    if drift is not None and len(drift.added) > len(drift.removed):  # more than a clock must not pile up
        return Plan(
            turn.with_extra(trailing_system=f"{drift.note}\n\n{turn.extra.trailing_system}".strip()),
            sent,
            absorbs=True,
        )
    if drift is not None and drift.added:
        # Every user message repeats the note, since a compaction may take the last one away.
        if sent == last and not turn.input.parts and match.base is None:
            return Plan(turn, sent)
        return Plan(turn.with_notes_first(drift.note), sent, absorbs=True)

    if drift is None:
        turn = turn.replace(setup_change=turn.setup_change.replace(instructions=request.instructions))
    if last not in (original, sent) or (drift is None and last != original):
        turn = turn.with_notes_first(WITHDRAWN)
    return Plan(turn, sent)

"""Plans the turn that answers the new messages of a chat request. Pure functions."""

from app.providers import Wire
from app.services.chat.digests import digest_of
from app.services.chat.drift import WITHDRAWN, Drift, small_drift
from app.services.chat.edits import with_call_ids
from app.services.chat.history import results_as_user_message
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
    """Whether a note carries a change of the system prompt, so that the cache is kept."""


def plan(request: ChatRequest, match: Match, conversation: Conversation, wire: Wire) -> Plan:
    """Return the turn to run on `conversation`, which ends with the request's last reply."""
    new, awaited = list(request.new_messages), conversation.state.awaited
    notes: tuple[str, ...] = () if new else (_GO_ON,)
    trailing_system = new.pop().text if new and new[-1].role is Role.SYSTEM else ""
    results: tuple[ToolResult, ...] = ()
    if new and new[0].role is Role.TOOL and (awaited or request.by_id):
        results = with_call_ids(awaited if request.has_history else (), new.pop(0).results)
    said = results_as_user_message(new.pop()) if new and not new[-1].from_system else Message(Role.USER)

    choices = request.choices
    if not wire.json_mode and (choices.response_format or {}).get("type") == "json_object":
        choices, notes = choices.replace(response_format=None), (*notes, _JSON_ONLY)
    turn = TurnRequest(
        TurnInput(said.parts, results),
        _setup_change(request, match, conversation).replace(choices=choices),
        stream=request.stream,
        idempotency=request.idempotency,
        sampling=request.sampling,
        extra=ExtraInput(notes, tuple(map(results_as_user_message, new)), said.name, trailing_system),
        client=CHAT_COMPLETIONS.replace(resends_history=request.has_history or not request.by_id),
    )
    return _with_instructions(turn, request, match, conversation)


def _setup_change(request: ChatRequest, match: Match, conversation: Conversation) -> SetupChange:
    """Return the change of tools. Removing one waits for a cold cache, and calls to it are refused."""
    pinned = {tool.name: tool for tool in conversation.prefix.pin.tools} if conversation.prefix else {}
    adds = any(pinned.get(tool.name) != tool for tool in request.tools)
    # Made to call some tool, a model could pick a withdrawn one again and again.
    forced = request.choices.tool_choice == "required"
    keeps = request.by_id and not request.tools and not request.has_history
    return SetupChange(tools=None if keeps else request.tools, tools_now=adds or forced or match.is_guess)


def _with_instructions(
    turn: TurnRequest, request: ChatRequest, match: Match, conversation: Conversation
) -> Plan:
    """Add the request's system prompt to the turn: as a note where that will do, or else as a new prompt."""
    pinned, sent = conversation.setup.instructions, digest_of(request.instructions)
    pinned_digest = sent if pinned == request.instructions else digest_of(pinned)
    last_sent = match.index_entry.instructions if match.index_entry else pinned_digest
    if not request.instructions and (request.by_id or not match.is_whole):
        return Plan(turn, last_sent)

    drift = _absorbable_drift(request, match, conversation)
    has_earlier_notes = last_sent != pinned_digest
    if drift is None:
        turn = turn.replace(setup_change=turn.setup_change.replace(instructions=request.instructions))
        return Plan(turn.with_notes_first(WITHDRAWN) if has_earlier_notes else turn, sent)
    if not drift.added:  # the prompt says what the pinned one does
        withdraws = has_earlier_notes and last_sent != sent
        return Plan(turn.with_notes_first(WITHDRAWN) if withdraws else turn, sent)
    if len(drift.added) > len(drift.removed):  # more than a clock must not pile up in the log
        trailing_system = f"{drift.note}\n\n{turn.extra.trailing_system}".strip()
        return Plan(turn.with_extra(trailing_system=trailing_system), sent, absorbs=True)
    # Every user message repeats the note, since a compaction may take the last one away.
    if sent == last_sent and not turn.input.parts and match.edit_base is None:
        return Plan(turn, sent)
    return Plan(turn.with_notes_first(drift.note), sent, absorbs=True)


def _absorbable_drift(request: ChatRequest, match: Match, conversation: Conversation) -> Drift | None:
    if conversation.prefix is None or not conversation.current_version.config.absorb_drift:
        return None
    drift = small_drift(conversation.setup.instructions, request.instructions, anonymous=request.is_anonymous)
    # If the session may be another chat's, what looks like an old clock could be someone else's data.
    return None if drift and drift.removed and match.is_guess else drift

"""Searches a session's transcript for a named chat's history, when the index has no digest of it.

That is the case if the client trims old messages, or has also used the session's native routes.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

from app.errors import Conflict, NotFound
from app.services.chat.digests import canonical_reply, canonical_text
from app.services.chat.history import inline_system_before
from app.services.chat.request import ChatRequest
from app.services.conversation.messages import SPEAKER, transcript_of
from app.services.sessions import branches
from app.store import transcript
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Role
from app.values.sessions import Session, TranscriptMessage, TranscriptRow

_LOOK_BACK = 32
"""How many messages a session may have after the end of the history, such as those of side requests."""

_Canonical = tuple[Role, str, object]


class _Line(Value):
    turn_id: str | None
    message: TranscriptMessage


class Comparison(Value):
    """How a request's history compares with a session's transcript."""

    found: bool = False
    """Whether the history is a stretch of the transcript that ends where a turn does."""
    turn_id: str | None = None
    is_whole: bool = True
    """False if the transcript has messages before that stretch."""
    same_last_reply: bool = False
    """For a history that was not found, whether it at least ends with the session's last reply."""

    def ends(self, session: Session) -> bool:
        """Return whether the history was found at the very end of the session."""
        return self.found and self.turn_id == session.state.last_turn


class TranscriptSearch:
    """Holds a request's history in canonical form, to compare it with one transcript after another."""

    def __init__(self, request: ChatRequest) -> None:
        history = list(request.history)
        if inline_system_before(history, len(history)):  # the session does not have that one yet
            del history[-2]
        lines = (_Line(None, shown) for message in history for shown in transcript_of(message))
        self._history = _canonical(_regrouped(lines))
        self._tools = {tool.name for tool in request.tools} | {call.name for m in history for call in m.calls}

    def compare(self, tx: Tx, session: Session) -> Comparison:
        seen, lines, is_cut = self._read_end(tx, session)
        stored = _canonical(lines)

        # Each place where the history could end, newest first: a turn, the lines, and how many lead to it.
        places = [(session.state.last_turn, stored, len(stored))]
        if before := _regrouped(_without_continuation(seen)):
            places.append((before[-1].turn_id, _canonical(before), len(before)))
        turn_ends = {line.turn_id: count for count, line in enumerate(lines, 1) if line.turn_id}
        places += ((turn_id, stored, end) for turn_id, end in reversed(turn_ends.items()))

        earliest = 1 if is_cut else 0  # the first line that was read may be only part of a reply
        for turn_id, among, end in places:
            start = end - len(self._history)
            if start >= earliest and among[start:end] == self._history and _is_intact(tx, session, turn_id):
                return Comparison(found=True, turn_id=turn_id, is_whole=start == 0)
        last = [(role, "".join(text.split()), rest) for role, text, rest in stored[-1:] + self._history[-1:]]
        return Comparison(same_last_reply=last[:1] == last[1:])

    def _read_end(self, tx: Tx, session: Session) -> tuple[list[_Line], list[_Line], bool]:
        """Return enough of the transcript's end, the same regrouped, and whether more comes before it."""
        enough = len(self._history) + _LOOK_BACK
        span = 2 * enough
        while True:  # the transcript has the server's tool rounds too, and gaps where it was rewound
            skipped = max(session.state.last_message_number - span, 0)
            seen = _as_client_saw(transcript.page(tx, session.id, skipped, span), self._tools)
            lines = _regrouped(seen)
            if not skipped or len(lines) > enough + 1:
                return seen, lines, skipped > 0
            span *= 4


def canonical_line(line: TranscriptMessage) -> _Canonical:
    """Return a transcript's message in a form that is the same for every client's copy of it."""
    if line.role is Role.ASSISTANT:
        return line.role, canonical_text(line.text), canonical_reply("", line.tool_calls, ids=False)
    return line.role, line.text.strip(), (line.context.get(SPEAKER), line.attachments)


def _canonical(lines: Sequence[_Line]) -> list[_Canonical]:
    return [canonical_line(line.message) for line in lines]


def _as_client_saw(rows: Sequence[TranscriptRow], client_tools: set[str]) -> list[_Line]:
    """Return the rows without the tool calls that the service answered, which never reached the client."""
    answered = {(row.turn_id, row.message.tool_call_id) for row in rows}
    served = {row.message.tool_call_id for row in rows if row.message.effect is not None}
    hidden, lines = set[str | None](), list[_Line]()
    calling_turn: str | None = None  # set while the last line is a reply whose calls were hidden
    for row in rows:
        message, calls = row.message, row.message.tool_calls
        hidden |= {
            call.id
            for call in calls
            if call.name not in client_tools and (call.id in served or (row.turn_id, call.id) in answered)
        }
        if message.tool_call_id in hidden:
            continue
        if message.role is Role.ASSISTANT and calling_turn not in (None, row.turn_id):
            # A regeneration goes on from these calls, and the client has only the text of that.
            while lines and lines[-1].turn_id == calling_turn and lines[-1].message.role is Role.ASSISTANT:
                lines.pop()
        shown = tuple(call for call in calls if call.id not in hidden)
        lines.append(_Line(row.turn_id, message.replace(tool_calls=shown)))
        calling_turn = row.turn_id if len(shown) < len(calls) else None
    return lines


def _is_intact(tx: Tx, session: Session, turn_id: str | None) -> bool:
    """Return whether the turn's own messages remain. An edit's lines carry its id and can outlast them."""
    try:
        if turn_id and turn_id != session.state.last_turn:
            branches.checkpoint(tx, session, turn_id)
    except (Conflict, NotFound):
        return False
    return True


def _without_continuation(lines: Sequence[_Line]) -> Sequence[_Line]:
    """Return the lines before the last turn, if it only continued the reply before it, and otherwise none."""
    earlier = [line for line in lines if line.turn_id != lines[-1].turn_id]
    rest = lines[len(earlier) - 1 :]
    only_replies = all(line.message.role is Role.ASSISTANT for line in rest)
    return earlier if rest and rest[0].turn_id and only_replies else ()


def _regrouped(lines: Iterable[_Line]) -> list[_Line]:
    """Join replies in a row, drop empty ones, and put each inline system message after its reply."""
    found: list[_Line] = []
    for is_reply, grouped in groupby(lines, lambda line: line.message.role is Role.ASSISTANT):
        run = list(grouped)
        if not is_reply:
            # Older transcripts show a system message that stands alone as the user's.
            if all(line.message.role is Role.SYSTEM for line in run):
                run[-1] = _Line(run[-1].turn_id, run[-1].message.replace(role=Role.USER))
            found += run
            continue
        text = "\n\n".join(line.message.text for line in run if line.message.text)
        calls = tuple(call for line in run for call in line.message.tool_calls)
        if text.strip() or calls:
            reply = _Line(run[-1].turn_id, TranscriptMessage(Role.ASSISTANT, text, tool_calls=calls))
            follows_system = found and found[-1].message.role is Role.SYSTEM
            found.insert(-1 if follows_system else len(found), reply)
    return found

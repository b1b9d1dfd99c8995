"""Finds a history in the transcript of a session of the chat that it names, when no digest of it is known.

That is the case if its client trims old messages, or has used the session's own routes.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

from app.errors import Conflict, NotFound
from app.services.chat.digests import gist_of, reply_text
from app.services.chat.history import aside_before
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

_Gist = tuple[Role, str, object]
_Line = tuple[str | None, TranscriptMessage]
"""A message, after the id of its turn."""


class Likeness(Value):
    found: bool = False
    """Whether the history is a stretch of the transcript that ends where a turn does."""
    turn_id: str | None = None
    whole: bool = True
    """False if the transcript has messages before that stretch."""
    same_last_reply: bool = False


class History:
    """A request's messages up to its last reply, in the form in which transcripts are compared with them."""

    def __init__(self, request: ChatRequest) -> None:
        history = [*request.messages[: request.past]]
        if aside_before(history, len(history)):  # the session does not have that one yet
            del history[-2]
        self._gists = [gist for _, gist in _gists((None, line) for m in history for line in transcript_of(m))]
        self._tools = {tool.name for tool in request.tools} | {call.name for m in history for call in m.calls}

    def likeness(self, tx: Tx, session: Session) -> Likeness:
        theirs, enough = self._gists, len(self._gists) + _LOOK_BACK
        span = 2 * enough
        while True:  # the transcript has the server's tool rounds too, and gaps where it was rewound
            skipped = max(session.state.last_message_number - span, 0)
            seen = _as_seen(transcript.page(tx, session.id, skipped, span), self._tools)
            lines = _gists(seen)
            if not skipped or len(lines) > enough + 1:
                break
            span *= 4
        ours = [gist for _, gist in lines]
        ends = {turn_id: count for count, (turn_id, _) in enumerate(lines, 1) if turn_id}
        places = [(session.state.last_turn, ours, len(ours))]
        if before := _gists(_before_going_on(seen)):
            places.append((before[-1][0], [gist for _, gist in before], len(before)))
        places += ((turn_id, ours, end) for turn_id, end in reversed(ends.items()))
        for turn_id, gists, end in places:
            start = end - len(theirs)
            if start >= bool(skipped) and gists[start:end] == theirs and _is_whole(tx, session, turn_id):
                return Likeness(found=True, turn_id=turn_id, whole=start == 0)
        last = [(role, "".join(text.split()), rest) for role, text, rest in ours[-1:] + theirs[-1:]]
        return Likeness(same_last_reply=last[:1] == last[1:])


def gist_of_line(line: TranscriptMessage) -> _Gist:
    if line.role is Role.ASSISTANT:
        return line.role, reply_text(line.text), gist_of("", line.tool_calls, ids=False)
    return line.role, line.text.strip(), (line.context.get(SPEAKER), line.attachments)


def _as_seen(rows: Sequence[TranscriptRow], known: set[str]) -> list[_Line]:
    """Without the calls that the service answered, which never reached the client."""
    answered = {(row.turn_id, row.message.tool_call_id) for row in rows}
    served = {row.message.tool_call_id for row in rows if row.message.effect is not None}
    hidden, lines = set[str | None](), list[_Line]()
    unanswered: str | None = None
    for row in rows:
        message, calls = row.message, row.message.tool_calls
        hidden |= {
            call.id
            for call in calls
            if call.name not in known and (call.id in served or (row.turn_id, call.id) in answered)
        }
        if message.tool_call_id in hidden:
            continue
        if message.role is Role.ASSISTANT and unanswered not in (None, row.turn_id):
            # A regeneration goes on from these calls, and the client has only the text of that.
            while lines and lines[-1][0] == unanswered and lines[-1][1].role is Role.ASSISTANT:
                lines.pop()
        shown = tuple(call for call in calls if call.id not in hidden)
        lines.append((row.turn_id, message.replace(tool_calls=shown)))
        unanswered = row.turn_id if len(shown) < len(calls) else None
    return lines


def _is_whole(tx: Tx, session: Session, turn_id: str | None) -> bool:
    """An edit's lines bear its turn's id, and stay when that turn's own question and answer are replaced."""
    try:
        if turn_id and turn_id != session.state.last_turn:
            branches.checkpoint(tx, session, turn_id)
    except (Conflict, NotFound):
        return False
    return True


def _before_going_on(lines: Sequence[_Line]) -> Sequence[_Line]:
    """The lines without the last turn, if that only went on with the reply before it. Otherwise none."""
    earlier = [line for line in lines if line[0] != lines[-1][0]]
    rest = lines[len(earlier) - 1 :]
    return earlier if rest and rest[0][0] and all(line.role is Role.ASSISTANT for _, line in rest) else ()


def _gists(lines: Iterable[_Line]) -> list[tuple[str | None, _Gist]]:
    """Replies in a row are one, and an empty one is none. A system message goes after its reply."""
    gists: list[tuple[str | None, _Gist]] = []
    for is_reply, grouped in groupby(lines, lambda line: line[1].role is Role.ASSISTANT):
        run = list(grouped)
        if is_reply:
            text = "\n\n".join(line.text for _, line in run if line.text)
            calls = tuple(call for _, line in run for call in line.tool_calls)
            reply = TranscriptMessage(Role.ASSISTANT, text, tool_calls=calls)
            run = [(run[-1][0], reply)] if text.strip() or calls else []
        elif all(line.role is Role.SYSTEM for _, line in run):  # older transcripts show it as the user's
            run[-1] = run[-1][0], run[-1][1].replace(role=Role.USER)
        place = len(gists) - (is_reply and bool(gists) and gists[-1][1][0] is Role.SYSTEM)
        gists[place:place] = [(turn_id, gist_of_line(line)) for turn_id, line in run]
    return gists

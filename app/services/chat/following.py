"""Compares a history with the transcript of the session that it names, when no digest of it is known.

That is the case if its client trims old messages, or has used the session's own routes.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

from app.services.chat.digests import gist_of, reply_text
from app.services.chat.history import aside_before
from app.services.chat.request import ChatRequest
from app.services.conversation.messages import SPEAKER, transcript_of
from app.store import transcript
from app.store.tx import Tx
from app.values.messages import Role
from app.values.sessions import Session, TranscriptMessage, TranscriptRow

Likeness = Literal["whole", "trimmed", "last reply", "none"]
_Gist = tuple[Role, str, object]


def likeness(tx: Tx, session: Session, request: ChatRequest) -> Likeness:
    history = [*request.messages[: request.past]]
    if aside_before(history, len(history)):  # the session does not have that one yet
        del history[-2]
    theirs = _gists(line for message in history for line in transcript_of(message))
    known = {tool.name for tool in request.tools} | {call.name for m in history for call in m.calls}

    span = 2 * len(theirs)
    while True:  # the transcript has the server's tool rounds too, and gaps where it was rewound
        skipped = max(session.state.last_message_number - span, 0)
        ours = _gists(_as_seen(transcript.page(tx, session.id, skipped, span), known))
        if not skipped or len(ours) > len(theirs) + 1:
            break
        span *= 4
    if ours[-len(theirs) :] == theirs:
        return "whole" if len(ours) == len(theirs) else "trimmed"
    last = [(role, "".join(text.split()), rest) for role, text, rest in ours[-1:] + theirs[-1:]]
    return "last reply" if last[:1] == last[1:] else "none"


def gist_of_line(line: TranscriptMessage) -> _Gist:
    if line.role is Role.ASSISTANT:
        return line.role, reply_text(line.text), gist_of("", line.tool_calls, ids=False)
    return line.role, line.text.strip(), (line.context.get(SPEAKER), line.attachments)


def _as_seen(rows: Sequence[TranscriptRow], known: set[str]) -> Iterator[TranscriptMessage]:
    """Without the calls that were answered within their turn, and so never reached the client."""
    answered = {(row.turn_id, row.message.tool_call_id) for row in rows}
    hidden = set[str | None]()
    for row in rows:
        calls = row.message.tool_calls
        hidden |= {call.id for call in calls if call.name not in known and (row.turn_id, call.id) in answered}
        if row.message.tool_call_id not in hidden:
            yield row.message.replace(tool_calls=tuple(call for call in calls if call.id not in hidden))


def _gists(lines: Iterable[TranscriptMessage]) -> list[_Gist]:
    """Replies in a row are one, and an empty one is none. A system message goes after its reply."""
    gists: list[_Gist] = []
    for is_reply, grouped in groupby(lines, lambda line: line.role is Role.ASSISTANT):
        run = list(grouped)
        if is_reply:
            text = "\n\n".join(line.text for line in run if line.text)
            calls = tuple(call for line in run for call in line.tool_calls)
            run = [TranscriptMessage(Role.ASSISTANT, text, tool_calls=calls)] if text.strip() or calls else []
        place = len(gists) - (is_reply and bool(gists) and gists[-1][0] is Role.SYSTEM)
        gists[place:place] = map(gist_of_line, run)
    return gists

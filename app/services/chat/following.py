"""Whether a request that no mark matches carries on from where the session that it names stands.

It does if its client trims old messages, sends only the new one, or has used the session's own routes.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

from app.services.chat.digests import reply_text
from app.services.chat.drift import small_drift
from app.services.chat.request import ChatRequest
from app.store import blocks, history_index, transcript
from app.store.history_index import HistoryIndexEntry
from app.store.tx import Tx
from app.values.base import Value
from app.values.messages import Message, Role, Text
from app.values.sessions import Session, TranscriptMessage

_LINES_PER_MESSAGE = 4
_SPARE_LINES = 200
"""The transcript also has the server's tool rounds, which the client never saw."""
_QUOTE = 80
MIN_QUOTE = 12
"""A shorter message may recur in the next one by chance."""


class Following(Value):
    stored: int
    """How many of the request's messages the session has already."""
    whole: bool
    """Whether the request holds all that was said in the session."""
    indexed: HistoryIndexEntry | None = None


def following(tx: Tx, session: Session, request: ChatRequest) -> Following | None:
    state, past = session.state, request.past
    if session.status != "open" and (request.name or past):
        return None  # only a lone message for an ended session's id is worth an error
    if state.last_message_number == 0:
        return Following(0, whole=True)

    most = past * _LINES_PER_MESSAGE + _SPARE_LINES
    skipped = max(state.last_message_number - most, 0)
    shown = [line.message for line in transcript.page(tx, session.id, skipped, most)]
    indexed = next(iter(history_index.of_turn(tx, session.id, state.last_turn or "")), None)
    if past == 0:
        return None if _stands_alone(tx, session, request, shown, indexed) else Following(0, False, indexed)

    theirs = _gist((m.role, m.text, _images(m)) for m in request.messages[:past])
    ours = _gist((earlier.role, earlier.text, len(earlier.images)) for earlier in shown)
    same_round = [call.id for call in request.messages[past - 1].calls] == [call.id for call in state.awaited]
    if not same_round or ours[-len(theirs) :] != theirs:
        return None
    whole = skipped == 0 and len(ours) == len(theirs)
    if not whole and indexed and not indexed.replayed and not state.awaited:
        return None  # the client replays from its lone message, so that was a new start after all
    return Following(past, whole, indexed)


def _stands_alone(
    tx: Tx,
    session: Session,
    request: ChatRequest,
    shown: Sequence[TranscriptMessage],
    indexed: HistoryIndexEntry | None,
) -> bool:
    """Whether a request with no reply in it is a side request or a new start, and not the next message."""
    if request.messages[0].role is Role.TOOL:
        return False
    if indexed is not None and indexed.replayed:
        return True
    pinned = blocks.get_setup(tx, session.state.setup).instructions
    if request.instructions and small_drift(pinned, request.instructions) is None:
        return True
    text = "\n".join(message.text for message in request.messages)
    asked = [earlier.text.strip() for earlier in shown if earlier.role is Role.USER]
    replies = [
        reply_text(earlier.text) for earlier in shown if earlier.role is Role.ASSISTANT and earlier.text
    ]
    regenerates = asked == [text.strip()]
    quotes = bool(asked and replies) and asked[-1][:_QUOTE] in text and replies[-1][:_QUOTE] in text
    first = [line.message.text.strip() for line in transcript.page(tx, session.id, 0, 1)]
    cites = any(len(earlier) >= MIN_QUOTE and earlier[:_QUOTE] in text for earlier in {*first, *asked[-1:]})
    return regenerates or quotes or (cites and text.strip() not in (*first, *asked))


def _gist(earlier: Iterable[tuple[Role, str, int]]) -> list[tuple[Role, str, int]]:
    """What both sides know of a conversation: the user's messages, and all the text between them."""
    gist: list[tuple[Role, str, int]] = []
    spoken = (message for message in earlier if message[0] in (Role.USER, Role.ASSISTANT))
    for role, run in groupby(spoken, lambda message: message[0]):
        if role is Role.USER:
            gist += [(role, text.strip(), images) for _, text, images in run]
        else:
            gist.append((role, "".join([word for _, text, _ in run for word in reply_text(text).split()]), 0))
    return gist


def _images(message: Message) -> int:
    return sum(not isinstance(part, Text) for part in message.parts)

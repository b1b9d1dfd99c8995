"""Reads a page of a session's messages for the console, with each turn's outcome after its messages."""

from operator import itemgetter

from app.services.core import Core
from app.store import insights, transcript, turns
from app.store.tx import Tx
from app.values.base import Value
from app.values.sessions import Session, TranscriptRow
from app.values.turns import Turn

MESSAGES_SHOWN = 500


class ConversationPage(Value):
    entries: list[TranscriptRow | Turn]
    rewound: frozenset[int]
    """The numbers of the messages that are no longer in the history."""
    has_rewound: bool
    earlier: int | None
    later: int | None
    """This and `earlier` number the last message of the next and previous pages, if those exist."""


async def conversation(
    core: Core, session: Session, last: int | None, with_rewound: bool
) -> ConversationPage:
    """Return the page that ends on the message with the number `last`, or on the newest."""
    return await core.database.read(lambda tx: _page(tx, session, last, with_rewound))


def _page(tx: Tx, session: Session, last: int | None, with_rewound: bool) -> ConversationPage:
    end = written = session.state.last_message_number
    if not with_rewound:
        end = next((line.number for line in transcript.backwards(tx, session.id, written + 1)), 0)
    last = min(last or end, end)
    numbers = range(max(last - MESSAGES_SHOWN, 0) + 1, last + 1)
    lines = transcript.stretch(tx, session.id, numbers, rewound=True)
    kept = {line.number for line in transcript.stretch(tx, session.id, numbers)}

    placed: list[tuple[int, TranscriptRow | Turn]] = [
        (line.number, line) for line in lines if with_rewound or line.number in kept
    ]
    following = (
        transcript.stretch(tx, session.id, range(last + 1, last + 2), rewound=True) if last < end else []
    )
    first_turn = lines[0].turn_id if lines and numbers.start > 1 else None
    last_turn = following[0].turn_id if following else None
    place = numbers.start - 1
    for turn_id in insights.turns_between(tx, session.id, first_turn, last_turn, MESSAGES_SHOWN):
        if (turn := turns.find(tx, session.id, turn_id)) is None:
            continue
        # A turn that stored no message stands after the one that ran before it.
        stored = turn.outcome.message_range
        place = stored[1] if stored else place
        if not stored or place in kept or (place in numbers and (with_rewound or turn.replaced_by)):
            placed.append((place, turn))

    return ConversationPage(
        entries=[entry for _, entry in sorted(placed, key=itemgetter(0))],
        rewound=frozenset(line.number for line in lines) - kept,
        has_rewound=end < written or len(kept) < len(lines),
        earlier=numbers.start - 1 or None,
        later=last + MESSAGES_SHOWN if last < end else None,
    )

"""The transcript: the clean messages that people see, whatever has become of the log."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import accumulate, islice, pairwise
from operator import itemgetter
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Select, bindparam
from sqlmodel import col, select, update

from app.store.orm import Query
from app.store.sharing import lists, pieces, texts
from app.store.sharing.spans import END, MESSAGES, TRANSCRIPT
from app.store.sharing.trees import digest_of
from app.store.tables import MessageRow, ShareRow
from app.store.tx import Row, Tx
from app.values import pages
from app.values.base import dumps
from app.values.messages import Entry, Role
from app.values.sessions import TranscriptMessage, TranscriptRow
from app.values.turns import Turn


def _own_rows(*columns: Any) -> Query:
    """Build a query for `_rows` ahead of time, since a page of turns runs it once for each turn."""
    number, rewound = MessageRow.columns("number", "rewound")
    query: Query = (
        Select(number, *columns).filter_by(session_id=bindparam("id")).where(rewound <= bindparam("rewound"))
    )
    return (
        query.where(number >= bindparam("low"), number < bindparam("high"))
        .order_by(number)
        .limit(bindparam("limit", type_=BigInteger))
    )


_FIRST_WINDOW = 32
_NEWEST_ENTRIES = 4
"""How many entries are searched for a turn's texts: its tool results, its input, a note and its reply."""
_NEWEST_LINES = 64
"""How many messages are searched for. Earlier ones are a client's copy of a history."""
_LINES = _own_rows(*MessageRow.columns("turn_id", "created_at"), texts.SAID)
_WHOLE = _own_rows(texts.SAID, *MessageRow.columns("attached", "pieces"))
_SIZES = _own_rows(texts.SIZE)
_decode = msgspec.json.Decoder(TranscriptMessage).decode


def append(tx: Tx, session_id: str, lines: Sequence[TranscriptRow], log: Sequence[Entry] = ()) -> None:
    """Add messages. A text that is at the end of `log`, which must be stored, is not stored again."""
    earlier, newest = lines[:-_NEWEST_LINES], lines[-_NEWEST_LINES:]
    entries = log[-_NEWEST_ENTRIES:] if tx.holds_unicode else ()  # or the text could not be read back
    lists.append(tx, session_id, TRANSCRIPT, _as_rows(earlier) + _as_rows(newest, entries))


def write(tx: Tx, session_id: str, lines: Sequence[TranscriptRow]) -> None:
    """Fill a new transcript. Messages that the session's tenant has already are stored as references."""
    lists.write(tx, session_id, TRANSCRIPT, _as_rows(lines))


def page(tx: Tx, session_id: str, after: int, limit: int) -> list[TranscriptRow]:
    return list(map(_line, _rows(tx, session_id, min(after, END) + 1, END, limit)))


def page_for_reading(
    tx: Tx, session_id: str, low: int, high: int, limit: int, *, newest_first: bool
) -> list[TranscriptRow]:
    """Return a page of the messages from `low` to just before `high`. Large ones end it early."""
    if newest_first:
        sized = list(islice(_backwards(tx, session_id, high, _SIZES), limit))
    else:
        sized = _rows(tx, session_id, min(low, END), high, limit, query=_SIZES)
    count = pages.worth_reading([row["size"] for row in sized])
    if not (numbers := [row["number"] for row in sized[:count]]):
        return []
    lines = list(map(_line, _rows(tx, session_id, min(numbers), max(numbers) + 1, len(numbers))))
    return pages.as_page(reversed(lines) if newest_first else lines, count)


def stretch(tx: Tx, session_id: str, numbers: range, *, rewound: bool = False) -> list[TranscriptRow]:
    """Return the messages with these numbers. `rewound` includes those that have left the history."""
    return list(map(_line, _rows(tx, session_id, numbers.start, numbers.stop, len(numbers), rewound=rewound)))


def of_turn(tx: Tx, turn: Turn) -> list[TranscriptRow]:
    """Return a turn's messages, even if they were rewound. An import may hold them only as references."""
    own = select(MessageRow.number).filter_by(session_id=turn.session_id, turn_id=turn.id)
    numbers = [*tx.orm.all(own), *(turn.outcome.message_range or ())]
    return (
        stretch(tx, turn.session_id, range(min(numbers), max(numbers) + 1), rewound=True) if numbers else []
    )


def backwards(tx: Tx, session_id: str, before: int) -> Iterator[TranscriptRow]:
    """Yield the messages before the number `before`, newest first."""
    return map(_line, _backwards(tx, session_id, before, _LINES))


def question_before(tx: Tx, session_id: str, number: int) -> str:
    """Return the text of the last user's message before this number, even if it was rewound."""
    messages = (_decode(row["said"]) for row in _backwards(tx, session_id, number, _LINES, rewound=True))
    return next((message.text for message in messages if message.role is Role.USER), "")


def _backwards(tx: Tx, session_id: str, before: int, query: Query, *, rewound: bool = False) -> Iterator[Row]:
    """Yield rows newest first, reading in growing windows of numbers, since rewinds leave gaps."""
    size = _FIRST_WINDOW
    while before > 1:
        low = max(before - size, 1)
        yield from reversed(_rows(tx, session_id, low, before, size, rewound=rewound, query=query))
        before, size = low, size * 2


def whole(tx: Tx, session_id: str, number: int, *, rewound: bool = False) -> TranscriptMessage | None:
    """Return a message with the content of its attachments. With `rewound`, it may have left the history."""
    rows = _rows(tx, session_id, number, number + 1, 1, rewound=rewound, query=_WHOLE)
    if not (rows := pieces.put_back(tx, rows, "attached")):
        return None
    message, contents = _decode(rows[0]["said"]), BytesIO(rows[0]["attached"] or b"")
    filled = tuple(each.replace(content=contents.read(each.size)) for each in message.attachments)
    return message.replace(attachments=filled)


def replies(tx: Tx, session_id: str, first: int, last: int) -> list[str]:
    """Return what the assistant said in these messages, even if they were rewound."""
    rows = _rows(tx, session_id, first, last + 1, last + 1 - first, rewound=True)
    messages = (_decode(row["said"]) for row in rows)
    return [message.text for message in messages if message.role is Role.ASSISTANT and message.text]


def shows(tx: Tx, session_id: str, turn_id: str, number: int) -> bool:
    """Return whether the turn's message is part of the session's present history."""
    return any(row["turn_id"] == turn_id for row in _rows(tx, session_id, number, number + 1, 1))


def copy(tx: Tx, source: str, target: str, last: int) -> None:
    """Give a new session the messages up to the number `last`, as references. `source` must be locked."""
    lists.copy(tx, source, target, TRANSCRIPT, last + 1)


def rewind(tx: Tx, session_id: str, last: int) -> None:
    """Hide the messages after the number `last`. Other sessions that share them still show them."""
    later = update(MessageRow).filter_by(session_id=session_id).where(col(MessageRow.number) > last)
    tx.orm.run(later.values(rewound=1))
    shares = update(ShareRow).filter_by(session_id=session_id, generation=TRANSCRIPT)
    tx.orm.run(shares.where(col(ShareRow.shown) > last + 1).values(shown=last + 1))


def _line(row: Row) -> TranscriptRow:
    return TranscriptRow(row["number"], row["turn_id"], row["created_at"], _decode(row["said"]))


def _as_rows(lines: Sequence[TranscriptRow], entries: Sequence[Entry] = ()) -> list[Row]:
    return [
        {
            "number": line.number,
            "turn_id": line.turn_id,
            "created_at": line.created_at,
            "digest": digest_of(said := dumps(line.message.without_content())),
            **texts.columns(said, line.message.text, entries),
            "attached": b"".join([each.content for each in line.message.attachments]) or None,
            "long": _long_files(line.message) if line.message.attachments else (),
            "pieces": None,
        }
        for line in lines
    ]


def _long_files(message: TranscriptMessage) -> list[range]:
    ends = accumulate((len(each.content) for each in message.attachments), initial=0)
    return [range(start, stop) for start, stop in pairwise(ends) if stop - start >= pieces.LEAST_BYTES]


def _rows(
    tx: Tx,
    session_id: str,
    low: int,
    high: int,
    limit: int,
    *,
    rewound: bool = False,
    query: Query = _LINES,
) -> list[Row]:
    """Return the first `limit` messages, own and shared, with numbers from `low` to just before `high`."""
    rows = tx.orm.rows(
        query, {"id": session_id, "low": low, "high": high, "rewound": int(rewound), "limit": limit}
    )
    if len(rows) == min(limit, high - low) and (not rows or rows[-1]["number"] == low + len(rows) - 1):
        return rows
    spans, left = [], limit
    for span in lists.referred(tx, session_id, TRANSCRIPT, low, high, rewound=rewound):
        if left > 0:
            spans.append(span.within(low, span.number + left))
            left -= span.size
    rows += lists.rows_of(tx, MESSAGES, spans, query)
    return sorted(rows, key=itemgetter("number"))[:limit]

"""The transcript: the clean messages that people see, whatever has become of the log."""

from collections.abc import Sequence

import msgspec

from app.store.tx import Tx
from app.values.base import dumps_text
from app.values.messages import Role
from app.values.sessions import TranscriptMessage, TranscriptRow

_decode = msgspec.json.Decoder(TranscriptMessage).decode


def append(tx: Tx, session_id: str, lines: Sequence[TranscriptRow]) -> None:
    tx.run_many(
        """INSERT INTO messages (session_id, number, turn_id, created_at, said)
           VALUES (:session_id, :number, :turn_id, :created_at, :said)""",
        [
            {
                "session_id": session_id,
                "number": line.number,
                "turn_id": line.turn_id,
                "created_at": line.created_at,
                "said": dumps_text(line.message),
            }
            for line in lines
        ],
    )


def page(tx: Tx, session_id: str, after: int, limit: int) -> list[TranscriptRow]:
    rows = tx.all(
        """SELECT number, turn_id, created_at, said FROM messages
           WHERE session_id = :session_id AND number > :after AND rewound = 0 ORDER BY number LIMIT :limit""",
        session_id=session_id,
        after=after,
        limit=limit,
    )
    return [
        TranscriptRow(row["number"], row["turn_id"], row["created_at"], _decode(row["said"])) for row in rows
    ]


def replies(tx: Tx, session_id: str, first: int, last: int) -> list[str]:
    stored = tx.values(
        """SELECT said FROM messages
           WHERE session_id = :session_id AND number BETWEEN :first AND :last ORDER BY number""",
        session_id=session_id,
        first=first,
        last=last,
    )
    return [
        message.text for message in map(_decode, stored) if message.role is Role.ASSISTANT and message.text
    ]


def shows(tx: Tx, session_id: str, turn_id: str, number: int) -> bool:
    """Whether the turn's message is part of the session's present history."""
    return bool(
        tx.one(
            """SELECT 1 FROM messages
               WHERE session_id = :session_id AND number = :number AND turn_id = :turn_id AND rewound = 0""",
            session_id=session_id,
            number=number,
            turn_id=turn_id,
        )
    )


def copy(tx: Tx, source: str, target: str, last: int) -> None:
    tx.run(
        """INSERT INTO messages (session_id, number, turn_id, created_at, said)
           SELECT :target, number, turn_id, created_at, said FROM messages
           WHERE session_id = :source AND number <= :last AND rewound = 0""",
        source=source,
        target=target,
        last=last,
    )


def rewind(tx: Tx, session_id: str, last: int) -> None:
    tx.run(
        "UPDATE messages SET rewound = 1 WHERE session_id = :id AND number > :last", id=session_id, last=last
    )


def turn_before(tx: Tx, session_id: str, turn_id: str) -> str | None:
    """The newest turn in the session's present history, other than `turn_id`."""
    row = tx.one(
        """SELECT turn_id FROM messages
           WHERE session_id = :session_id AND rewound = 0 AND turn_id <> :turn_id
           ORDER BY number DESC LIMIT 1""",
        session_id=session_id,
        turn_id=turn_id,
    )
    return None if row is None else str(row["turn_id"])

"""Exports and imports a transcript: its messages, their attachments, and turns' metadata and feedback."""

import base64
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

import msgspec

from app.errors import Invalid
from app.providers import wire_for
from app.store import transcript, turns
from app.store.tx import Tx
from app.values.attachments import content_of, media_type_of
from app.values.base import digest_of
from app.values.export import ExportedMessage, ExportedTurn, SessionExport
from app.values.messages import Entry, Role
from app.values.profile import Kind
from app.values.sessions import Session, TranscriptMessage, TranscriptRow
from app.values.turns import Feedback, Outcome, Status, Turn

_MAX_REPEATS = 100


def exported(tx: Tx, session: Session, log: Sequence[Entry]) -> dict[str, object]:
    """Return the export's transcript fields. An attachment that the log holds is not written again."""
    lines = transcript.stretch(tx, session.id, range(1, session.state.last_message_number + 1))
    inline = {each.digest: line.number for line in lines for each in line.message.attachments if not each.url}
    in_log = _contents_in(log, session.state.kind) if inline else {}
    messages = (
        transcript.whole(tx, session.id, number)
        for number in sorted({number for digest, number in inline.items() if digest not in in_log})
    )
    shown = {line.turn_id for line in lines}
    return {
        "turns": [_exported_turn(turn) for turn in turns.annotated(tx, session.id) if turn.id in shown],
        "transcript": list(map(_exported_message, lines)),
        "attachments": {
            each.digest: base64.b64encode(each.content).decode()
            for message in messages
            for each in (message.attachments if message else ())
            if not each.url and each.digest not in in_log
        },
    }


def imported_lines(document: SessionExport, log: Sequence[Entry]) -> list[TranscriptRow]:
    contents: dict[str, bytes] = {}
    if any(message.attachments for message in document.transcript):
        try:
            given = {key: base64.b64decode(data, validate=True) for key, data in document.attachments.items()}
        except ValueError:
            raise Invalid("invalid_export", "attachments: one of them is not valid base64.") from None
        contents = _contents_in(log, document.kind) | given

    # A small document could otherwise show one large file so often that it fills the database.
    room = _MAX_REPEATS * sum(map(len, contents.values())) + sum(len(entry.fragment) for entry in log)
    lines: list[TranscriptRow] = []
    for index, line in enumerate(document.transcript):
        message = msgspec.convert(line.model_dump(), TranscriptMessage)
        inline = [each.digest for each in message.attachments if not each.url]
        if not contents.keys() >= set(inline):
            raise Invalid("invalid_export", f"transcript.{index}: the content of an attachment is missing.")
        if (room := room - sum(len(contents[digest]) for digest in inline)) < 0:
            raise Invalid("invalid_export", f"transcript.{index}: attachments are repeated too often.")
        filled = tuple(
            each if each.url else each.holding(contents[each.digest]) for each in message.attachments
        )
        number = max(line.number, lines[-1].number + 1 if lines else 1)
        lines.append(
            TranscriptRow(number, line.turn_id, line.created_at, message.replace(attachments=filled))
        )
    return lines


def imported_turns(document: SessionExport, lines: Sequence[TranscriptRow]) -> list[Turn]:
    """Make records for the turns that have metadata or feedback. They have no usage and no checkpoint."""
    # Only a turn's last stretch counts, or each of many turns could span the whole transcript.
    answers = (line for line in lines if line.message.role is Role.ASSISTANT and line.turn_id)
    replies = {turn: [line.number for line in own] for turn, own in groupby(answers, attrgetter("turn_id"))}
    return [
        Turn(
            given.id,
            document.id,
            Status(given.status),
            given.created_at,
            Outcome(message_range=(replies[given.id][0], replies[given.id][-1])),
            metadata=given.metadata,
            feedback=None if given.score is None else Feedback(given.score, given.comment),
        )
        for given in {turn.id: turn for turn in document.turns}.values()
        if given.id in replies
    ]


def _contents_in(log: Sequence[Entry], kind: Kind | None) -> dict[str, bytes]:
    entries = (entry for entry in log if entry.role is not Role.ASSISTANT and b"base64" in entry.fragment)
    urls = [part.url for entry in entries if kind for part in wire_for(kind).decode(entry).attachments]
    return {digest_of(content): content for content in map(content_of, filter(media_type_of, urls))}


def _exported_message(line: TranscriptRow) -> ExportedMessage:
    place = {"number": line.number, "turn_id": line.turn_id, "created_at": line.created_at}
    return ExportedMessage.model_validate(msgspec.structs.asdict(line.message) | place)


def _exported_turn(turn: Turn) -> ExportedTurn:
    feedback = msgspec.structs.asdict(turn.feedback) if turn.feedback else {}
    status = turn.status if turn.status.finished else Status.CANCELLED
    return ExportedTurn.model_validate(
        {"id": turn.id, "status": status.value, "created_at": turn.created_at, "metadata": turn.metadata}
        | feedback
    )

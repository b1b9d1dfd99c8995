"""Converts a client's message into its two forms: for the model, and for the transcript. Pure functions."""

from collections.abc import Iterable, Sequence

from app.services import prompt
from app.services.conversation.text_files import opened, with_files_read
from app.values.messages import Message, Part, Role, Text, ToolResult
from app.values.sessions import TranscriptCall, TranscriptMessage, TranscriptRow

SPEAKER = "speaker"
"""The key in a line's context that says who spoke, where a client tells its participants apart."""
_BETWEEN_TEXTS = 2
"""The length of the blank line that joins a message's text parts."""


def with_tags_escaped(message: Message) -> Message:
    """Return the message as the model gets it: with the service's own tags escaped, and its files read."""
    if message.role is Role.ASSISTANT:
        return message
    return with_files_read(message.with_text(prompt.escape_service_tags))


def transcript_of(message: Message) -> list[TranscriptMessage]:
    if message.role is Role.TOOL:
        return list(map(transcript_of_result, message.results))
    context = {SPEAKER: message.name} if message.name else {}
    # A history that a client gives has only its own calls.
    calls = tuple([TranscriptCall(call.id, call.name, call.arguments, "client") for call in message.calls])
    line = TranscriptMessage(
        message.shown_as, message.text, context=context, tool_calls=calls, client_id=message.client_id
    )
    return [_with_attachments(line, message.parts)]


def transcript_of_result(result: ToolResult) -> TranscriptMessage:
    line = TranscriptMessage(Role.TOOL, result.text, tool_call_id=result.id, is_error=result.is_error)
    return _with_attachments(line, result.parts)


def numbered(
    lines: Iterable[TranscriptMessage], now: float, *, after: int = 0, turn_id: str | None = None
) -> tuple[TranscriptRow, ...]:
    """Return the lines as the transcript's rows that follow the number `after`."""
    return tuple([TranscriptRow(number, turn_id, now, line) for number, line in enumerate(lines, after + 1)])


def parts_of(line: TranscriptMessage) -> tuple[Part, ...]:
    """Return the parts that a line was made from, with adjacent texts joined. Its files must be loaded."""
    parts: list[Part] = []
    start = 0
    for attached in line.attachments:
        if attached.offset > start:
            parts.append(Text(line.text[start : attached.offset]))
            start = attached.offset + _BETWEEN_TEXTS
        parts.append(attached.part())
    return (*parts, Text(line.text[start:])) if line.text[start:] else tuple(parts)


def _with_attachments(line: TranscriptMessage, parts: Sequence[Part]) -> TranscriptMessage:
    found, offset = [], -_BETWEEN_TEXTS
    for part in parts:
        if isinstance(part, Text):
            offset += _BETWEEN_TEXTS + len(part.text)
        else:
            found.append(opened(part).attached.replace(offset=max(offset, 0)))
    return line.replace(attachments=tuple(found)) if found else line

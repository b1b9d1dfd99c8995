"""A client's message in its two forms: for the model, and for the transcript. Pure functions."""

from collections.abc import Sequence

from app.services import prompt
from app.values.messages import Image, Message, Part, Role, ToolResult, plain_data_url
from app.values.sessions import TranscriptMessage


def with_tags_escaped(message: Message) -> Message:
    return message if message.role is Role.ASSISTANT else message.with_text(prompt.escape_service_tags)


def transcript_of(message: Message) -> list[TranscriptMessage]:
    if message.role is Role.TOOL:
        return list(map(transcript_of_result, message.results))
    return [TranscriptMessage(message.role, message.text, _images(message.parts), tool_calls=message.calls)]


def transcript_of_result(result: ToolResult) -> TranscriptMessage:
    return TranscriptMessage(Role.TOOL, result.text, tool_call_id=result.id, is_error=result.is_error)


def _images(parts: Sequence[Part]) -> tuple[str, ...]:
    urls = (plain_data_url(part.url) for part in parts if isinstance(part, Image))
    return tuple(url[5:].partition(";")[0] if url.startswith("data:") else url for url in urls)

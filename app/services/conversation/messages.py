"""A client's message in its two forms: for the model, and for the transcript. Pure functions."""

from collections.abc import Sequence

from app.services import prompt
from app.values.messages import Image, Message, Part, Role, Text, ToolResult
from app.values.sessions import TranscriptMessage


def with_tags_escaped(message: Message) -> Message:
    if message.role is Role.ASSISTANT:
        return message
    return message.replace(
        parts=tuple(
            Text(prompt.escape_service_tags(part.text)) if isinstance(part, Text) else part
            for part in message.parts
        ),
        results=tuple(
            result.replace(content=prompt.escape_service_tags(result.content)) for result in message.results
        ),
    )


def transcript_of(message: Message) -> list[TranscriptMessage]:
    if message.role is Role.TOOL:
        return list(map(transcript_of_result, message.results))
    return [TranscriptMessage(message.role, message.text, _images(message.parts), tool_calls=message.calls)]


def transcript_of_result(result: ToolResult) -> TranscriptMessage:
    return TranscriptMessage(Role.TOOL, result.content, tool_call_id=result.id, is_error=result.is_error)


def _images(parts: Sequence[Part]) -> tuple[str, ...]:
    urls = (part.url for part in parts if isinstance(part, Image))
    return tuple(url[5:].partition(";")[0] if url.startswith("data:") else url for url in urls)

"""The costliest requests known at each limit, and requests that are just past it."""

import base64
import gzip
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from app.routers.http.parsing import MAX_CONTEXT_KEYS, MAX_METADATA_VALUES, MAX_SCHEMA_VALUES
from app.services.learning.memory_edits import MAX_OPERATIONS
from app.services.profiles.files.pushed import MAX_PUSHED_FILES
from app.services.turns.attachments import MAX_DOCUMENT_BYTES
from app.settings import MIB, Settings
from benchmarks.limits.service import ADMIN, Client, Request

DEFAULTS = Settings.model_construct()
BODY, MESSAGES, TOOLS = DEFAULTS.max_body_bytes, DEFAULTS.max_messages, DEFAULTS.max_tools
VALUES, PARTS, KEYS = DEFAULTS.max_json_values, DEFAULTS.max_parts, MAX_CONTEXT_KEYS
FIELDS = (MAX_SCHEMA_VALUES // TOOLS - 6) // 3
NEARLY_ALL = BODY - 1000
DOCUMENT = MAX_DOCUMENT_BYTES

Maker = Callable[[Client], list[Request]]


@dataclass(frozen=True)
class Case:
    limit: str
    title: str
    status: int
    requests: Maker
    """May prepare the service through the client. The requests that it returns are sent at once."""
    stands_for: int = 0
    """The bytes that the request brings to hand, if they are more than it sends."""


def turn(make: Callable[[], dict[str, Any]], copies: int = 1) -> Maker:
    def requests(client: Client) -> list[Request]:
        body = Request("", make()).encoded()
        return [Request(f"/sessions/{client.ok('/sessions', {})['id']}/turns", body) for _ in range(copies)]

    return requests


def to(path: str, make: Callable[[], Any], **options: Any) -> Maker:
    return lambda _: [Request(path, make(), **options)]


def document(content: bytes, media_type: str) -> dict[str, str]:
    return {"type": "document", "url": f"data:{media_type};base64,{base64.b64encode(content).decode()}"}


def pdf() -> dict[str, str]:
    return document(b"%PDF-1.4\n" + random.Random(0).randbytes(DOCUMENT - 9), "application/pdf")


def old_files(count: int, lines: int) -> list[dict[str, str]]:
    line = "Le café de la rue est fermé en été, et rouvre à la rentrée.\n"
    return [document(f"{number} {line * lines}".encode("cp1252"), "text/plain") for number in range(count)]


def history(count: int, length: int = 0) -> list[dict[str, Any]]:
    """It ends with a user's message."""
    roles = ("assistant", "user") if count % 2 == 0 else ("user", "assistant")
    return [{"role": roles[n % 2], "content": str(n).ljust(length, "a")} for n in range(count)]


def chat(messages: list[dict[str, Any]]) -> dict[str, Any]:
    return {"model": "default", "messages": messages}


def ui_chat(count: int, length: int) -> dict[str, Any]:
    parts = [{"type": "text", "text": "a" * length}]
    return {"id": "chat", "messages": [{"id": str(n), "role": "user", "parts": parts} for n in range(count)]}


def keys(count: int, length: int) -> dict[str, str]:
    return {str(number): "<" * length for number in range(count)}


def grown_chat(client: Client) -> list[Request]:
    """The history is added to a session that exists, so a turn's commit stores it."""
    opening, later = history(1), history(MESSAGES - 1, 500)[1:]
    client.ok(V1, chat(opening))
    return [Request(V1, chat([*opening, {"role": "assistant", "content": "OK"}, *later[1:]]))]


def tools(count: int, fields: int) -> list[dict[str, Any]]:
    field = {"type": "string", "description": "What the field is for, as a tool's author would put it."}
    schema = {"type": "object", "properties": {f"field_{number}": field for number in range(fields)}}
    return [{"name": f"tool_{number}", "input_schema": schema} for number in range(count)]


def strict_tools(count: int, fields: int) -> dict[str, Any]:
    """Their schemas are rewritten for Claude."""
    strict = [tool | {"strict": True} for tool in tools(count, fields)]
    return {"key": "chat", "profile": "claude", "input": "Hi", "tools": strict}


def call_with(values: int) -> Maker:
    def body() -> dict[str, Any]:
        function = {"name": "look", "arguments": json.dumps({"rows": ["a" * 40] * values})}
        called = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
        return chat([*history(1), called, {"role": "tool", "tool_call_id": "1", "content": "OK"}])

    return to(V1, body)


def added_message(client: Client) -> list[Request]:
    path = f"/sessions/{client.ok('/sessions', {})['id']}/messages"
    return [Request(path, {"role": "user", "text": "<" * NEARLY_ALL})]


def tool_results(count: int) -> Maker:
    def requests(client: Client) -> list[Request]:
        path = f"/sessions/{client.ok('/sessions', {'tools': [{'name': 'look'}]})['id']}/turns"
        client.ok(path, {"input": f"Call {PARTS} tools."})
        results = [{"id": f"call_{n}", "content": str(n).ljust(1000, "a")} for n in range(count)]
        return [Request(path, {"tool_results": results})]

    return requests


def long_session(client: Client) -> str:
    return str(client.ok("/sessions/import", history(MESSAGES, 500))["id"])


def values_in(value: Any) -> int:
    """As the service counts them, with an empty array or object as two."""
    if not isinstance(value, dict | list):
        return 1
    return 1 + max(sum(map(values_in, value.values() if isinstance(value, dict) else value)), 1)


def longest_export(client: Client) -> list[Request]:
    """An export has no limit on its messages but that on its JSON values."""
    export = client.ok(f"/sessions/{client.ok('/sessions/import', history(2))['id']}/export", method="GET")
    count = (VALUES - 1000) // (values_in(export["log"][0]) + values_in(export["transcript"][0]))
    log = [
        entry | {"fragment": entry["fragment"].replace('"0"', f'"{n}"').replace('"1"', f'"{n}"')}
        for n, entry in enumerate(export["log"] * (count // 2))
    ]
    lines = [
        line | {"text": str(n), "number": n} for n, line in enumerate(export["transcript"] * (count // 2), 1)
    ]
    return [Request("/sessions/import", export | {"log": log, "transcript": lines})]


def of_long_session(method: str, suffix: str = "") -> Maker:
    return lambda client: [Request(f"/sessions/{long_session(client)}{suffix}", method=method)]


def page_of_large(rows: str) -> Maker:
    def requests(client: Client) -> list[Request]:
        session = client.ok("/sessions", {})["id"]
        for number in range(10):
            text = str(number).ljust(4 * MIB, "a")
            if rows == "messages":
                client.ok(f"/sessions/{session}/messages", {"role": "user", "text": text})
            elif rows == "turns":
                client.ok(f"/sessions/{session}/turns", {"input": "Hi", "metadata": {"a": text}})
            else:
                client.ok("/sessions", {"metadata": {"a": text}})
        path = "/sessions" if rows == "sessions" else f"/sessions/{session}/{rows}"
        return [Request(f"{path}?limit=1000", method="GET")]

    return requests


def memory(count: int) -> Maker:
    operations = [{"action": "add", "content": f"{number}"} for number in range(count)]
    return to("/users/ada/memory", lambda: {"operations": operations}, method="PATCH")


def push(count: int) -> Maker:
    def files() -> dict[str, Any]:
        return {"files": {f"context/{number}.md": f"{number} ".ljust(200, "a") for number in range(count)}}

    return to("/profiles/pushed", files, method="PUT", key=ADMIN)


def to_claude(make: Callable[[], dict[str, Any]], *, zipped: bool = False) -> Maker:
    def body() -> bytes:
        fields = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": history(1)} | make()
        plain = Request("", fields).encoded()
        return gzip.compress(plain, 1) if zipped else plain

    return to("/relay/claude/v1/messages", body, headers={"Content-Encoding": "gzip"} if zipped else {})


def blocks(count: int) -> list[dict[str, str]]:
    return [{"type": "text", "text": f"{number}"} for number in range(count)]


def image_for_gpt(size: int) -> Maker:
    def body() -> dict[str, Any]:
        image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * size}
        return {"model": "gpt-5", "input": [{"role": "user", "content": [image]}]}

    return to("/relay/gpt/v1/responses", body)


IMPORT, V1 = "/sessions/import", "/v1/chat/completions"

CASES = (
    Case("Body", "A turn of 32 MiB of text", 200, turn(lambda: {"input": "a" * NEARLY_ALL})),
    Case("Body", "The same, all of it `<`", 200, turn(lambda: {"input": "<" * NEARLY_ALL})),
    Case("Body", "The same on `/v1`", 200, to(V1, lambda: chat(history(1, NEARLY_ALL)))),
    Case("Body", "An added message of 32 MiB of `<`", 201, added_message),
    Case("Body", "One byte more", 413, to("/sessions", lambda: b" " * (BODY + 1))),
    Case("Bytes in flight", "Ten PDFs of 20 MiB at once", 200, turn(lambda: {"input": [pdf()]}, 10)),
    Case(
        "Document",
        "20 MiB of `</document`",
        200,
        turn(lambda: {"input": [document(b"</document" * (DOCUMENT // 10), "text/plain")]}),
    ),
    Case(
        "Document",
        "30 MB of `%41`",
        200,
        turn(lambda: {"input": [{"type": "document", "url": "data:text/plain," + "%41" * 10**7}]}),
    ),
    Case(
        "Document",
        "One byte over 20 MiB",
        422,
        turn(lambda: {"input": [document(b"a" * (DOCUMENT + 1), "text/plain")]}),
    ),
    Case("Parts", "1,000 Windows-1252 files of one line", 200, turn(lambda: {"input": old_files(PARTS, 1)})),
    Case("Parts", "The same, of 20 KB", 200, turn(lambda: {"input": old_files(PARTS, 330)})),
    Case("Parts", "1,001 files", 422, turn(lambda: {"input": old_files(PARTS + 1, 1)})),
    Case("Parts", "1,000 tool results", 200, tool_results(PARTS)),
    Case("Parts", "1,001 tool results", 422, tool_results(PARTS + 1)),
    Case("Messages", "An import of 20,000 short ones", 201, to(IMPORT, lambda: history(MESSAGES))),
    Case("Messages", "The same, of 1,500 bytes", 201, to(IMPORT, lambda: history(MESSAGES, 1500))),
    Case("Messages", "20,000 short ones on `/v1`", 200, to(V1, lambda: chat(history(MESSAGES)))),
    Case(
        "Messages", "The same, of 1,500 bytes, on `/v1`", 200, to(V1, lambda: chat(history(MESSAGES, 1500)))
    ),
    Case("Messages", "20,000 added to a chat on `/v1`", 200, grown_chat),
    Case(
        "Messages",
        "Eight imports of 20,000 at once",
        201,
        lambda _: [Request(IMPORT, history(MESSAGES, 200))] * 8,
    ),
    Case("Messages", "An import of 20,001", 422, to(IMPORT, lambda: history(MESSAGES + 1))),
    Case("Messages", "170,000 on `/v1`", 422, to(V1, lambda: chat(history(170_000)))),
    Case(
        "Messages", "20,000 resent to `/ai-sdk`", 200, to("/ai-sdk/default", lambda: ui_chat(MESSAGES, 1500))
    ),
    Case("Messages", "400,000 resent to `/ai-sdk`", 422, to("/ai-sdk/default", lambda: ui_chat(400_000, 1))),
    Case("Messages", "Exporting a session of 20,000", 200, of_long_session("GET", "/export")),
    Case("Messages", "Forking it", 201, of_long_session("POST", "/fork"), 10**7),
    Case("Messages", "Erasing it", 204, of_long_session("DELETE"), 10**7),
    Case("JSON values", "An export with as many messages as fit", 201, longest_export),
    Case("JSON values", "A call's arguments with all of them", 200, call_with(VALUES - 9)),
    Case("JSON values", "Arguments with a few more", 413, call_with(VALUES + 9)),
    Case("JSON values", "A few more than fit", 413, to("/sessions", lambda: [0] * (VALUES + 9))),
    Case(
        "Metadata",
        "10,000 values",
        200,
        turn(lambda: {"input": "Hi", "metadata": keys(MAX_METADATA_VALUES, 3000)}),
    ),
    Case(
        "Metadata",
        "10,001 values",
        422,
        turn(lambda: {"input": "Hi", "metadata": keys(MAX_METADATA_VALUES + 1, 3000)}),
    ),
    Case(
        "Context",
        "1,000 keys",
        200,
        turn(lambda: {"input": "Hi", "context": keys(KEYS, 30_000)}),
    ),
    Case(
        "Context",
        "1,001 keys",
        422,
        turn(lambda: {"input": "Hi", "context": keys(KEYS + 1, 30_000)}),
    ),
    Case(
        "Tools", "512 for Claude, with 100,000 values", 200, to("/turns", lambda: strict_tools(TOOLS, FIELDS))
    ),
    Case(
        "Tools",
        "The same with one more field each",
        422,
        to("/turns", lambda: strict_tools(TOOLS, FIELDS + 1)),
    ),
    Case("Tools", "513", 422, to("/turns", lambda: strict_tools(TOOLS + 1, FIELDS))),
    Case("Memory operations", "200", 200, memory(MAX_OPERATIONS)),
    Case("Memory operations", "201", 422, memory(MAX_OPERATIONS + 1)),
    Case("Pushed files", "10,000", 200, push(MAX_PUSHED_FILES)),
    Case("Pushed files", "10,001", 422, push(MAX_PUSHED_FILES + 1)),
    Case("Page", "Messages of 4 MiB", 200, page_of_large("messages")),
    Case("Page", "Turns of 4 MiB", 200, page_of_large("turns")),
    Case("Page", "Sessions of 4 MiB", 200, page_of_large("sessions")),
    Case(
        "Relay",
        "A system prompt of 30 MB of times of day",
        200,
        to_claude(lambda: {"system": "09:30\n" * 4_300_000}),
    ),
    Case(
        "Relay",
        "19,000 messages of 8 blocks",
        200,
        to_claude(lambda: {"messages": [m | {"content": blocks(8)} for m in history(19_001)]}),
    ),
    Case("Relay", "170,000 messages", 200, to_claude(lambda: {"messages": history(170_001)})),
    Case(
        "Relay",
        "One message of 170,000 blocks",
        200,
        to_claude(lambda: {"messages": [{"role": "user", "content": blocks(170_000)}]}),
    ),
    Case("Relay", "512 tools of 300 fields", 200, to_claude(lambda: {"tools": tools(TOOLS, 300)})),
    Case(
        "Relay",
        "32 MiB with a lone surrogate",
        200,
        to_claude(lambda: {"system": "\ud800" + "a" * NEARLY_ALL}),
    ),
    Case(
        "Relay", "32 MiB, compressed", 200, to_claude(lambda: {"system": "a" * NEARLY_ALL}, zipped=True), BODY
    ),
    Case(
        "Relay", "64 MiB, compressed", 413, to_claude(lambda: {"system": "a" * 2 * BODY}, zipped=True), BODY
    ),
    Case("Relay", "An image of 127 MiB for OpenAI", 200, image_for_gpt(127 * MIB)),
    Case("Relay", "One of 128 MiB", 413, image_for_gpt(128 * MIB)),
)

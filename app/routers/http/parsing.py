"""Reads a body as JSON. Each limit is checked before the step that would cost memory."""

import codecs
import json
from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError

from app.errors import Invalid, Problem
from app.schemas.parts import check_parts
from app.settings import Settings
from app.values.base import loads
from app.values.nesting import check_embedded, check_nesting

MAX_FAULTS = 10_000
MAX_FIELDS = 1000
MAX_SCHEMA_VALUES = 100_000
MAX_CONTEXT_KEYS = 1000
MAX_METADATA_VALUES = 10_000


def parse_body(raw: bytes, settings: Settings) -> Any:
    if b"\0" in raw[:4] or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _malformed("it is not UTF-8")  # the parser would take UTF-16, which `excess` cannot read
    check_nesting(raw, settings.max_json_depth, settings.max_json_values)
    try:
        parsed = loads(raw)
    except json.JSONDecodeError as error:
        raise _malformed(f"{error.msg} at line {error.lineno}, column {error.colno}") from None
    except UnicodeError:
        raise _malformed("it is not UTF-8") from None
    except ValueError:
        raise _malformed("it holds NaN, Infinity or a number that is out of range") from None
    if isinstance(parsed, dict | list):
        body = parsed if isinstance(parsed, dict) else {"messages": parsed}
        _check_counts(body, settings)
        if len(raw) > MAX_SCHEMA_VALUES:
            _check_schemas(body, settings)
    return parsed


def _check_counts(body: dict[str, Any], settings: Settings) -> None:
    """Refuse a field that has too many items, before any of them is looked at."""
    if len(body) > MAX_FIELDS:
        raise Invalid("too_many_fields", f"The body has {len(body)} fields, and the limit is {MAX_FIELDS}.")
    for field, items, most in (
        ("tools", "tools", settings.max_tools),
        ("toolsets", "toolsets", settings.max_tools),
        ("messages", "messages", settings.max_messages),
        ("approvals", "approvals", settings.max_parts),
        ("context", "keys", MAX_CONTEXT_KEYS),
    ):
        if isinstance(given := body.get(field), list | dict):
            check_count(field, items, len(given), most)
    # An export's metadata may have been stored by a release that had no such limit.
    if "format" not in body and _has_more_values(body.get("metadata"), MAX_METADATA_VALUES):
        detail = f"metadata: it has more than the limit of {MAX_METADATA_VALUES} values."
        raise Invalid("too_many_values", detail, param="metadata")
    check_parts(body, settings.max_parts)


def _check_schemas(body: dict[str, Any], settings: Settings) -> None:
    """Refuse schemas and tool arguments with too many values, since they are copied or parsed later."""
    fields = [body.get(name) for name in ("tools", "response_format", "options")]
    if _has_more_values(fields, MAX_SCHEMA_VALUES):
        detail = f"The tools and the response format have more than the limit of {MAX_SCHEMA_VALUES} values."
        raise Invalid("too_many_values", detail, param="tools" if body.get("tools") else "response_format")
    check_embedded(_arguments(body.get("messages")), settings.max_json_values, "The tool calls' arguments")


def _arguments(messages: object) -> Iterator[str]:
    for message in messages if isinstance(messages, list) else ():
        calls = message.get("tool_calls") if isinstance(message, dict) else None
        for call in calls if isinstance(calls, list) else ():
            match call:
                case {"function": {"arguments": str(arguments)}}:
                    yield arguments


def check_count(field: str, items: str, count: int, most: int) -> None:
    if count > most:
        detail = f"{field}: there are {count}, and the limit is {most}."
        raise Invalid(f"too_many_{items}", detail, param=field)


def _has_more_values(value: object, most: int) -> bool:
    found = [value]
    for each in found:
        if isinstance(each, list | dict):
            if len(found) - 1 + len(each) > most:
                return True
            found += each.values() if isinstance(each, dict) else each
    return False


def check_faults(raw: bytes, parsed: Any, kind: Any) -> None:
    """Refuse a body with too many validation errors, before FastAPI describes each at a kilobyte."""
    if len(raw) > MAX_FAULTS and raw.count(b",") > MAX_FAULTS:
        try:
            TypeAdapter(kind).validate_python(parsed)
        except ValidationError as invalid:
            if (count := invalid.error_count()) > MAX_FAULTS:
                detail = f"The body has {count} faults, too many to list. Send a part of it to see them."
                raise Invalid("invalid_request", detail) from None


def _malformed(cause: str) -> Problem:
    return Problem(400, "malformed_json", f"The body is not valid JSON: {cause}.")

"""Reads a body as JSON. Each limit is checked before the step that would cost memory."""

import codecs
import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

from app.errors import Invalid, Problem
from app.schemas.parts import check_parts
from app.settings import Settings
from app.values.base import loads
from app.values.nesting import check_nesting

MAX_FAULTS = 10_000


def check_shape(raw: bytes, settings: Settings) -> None:
    if b"\0" in raw[:4] or raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _malformed("it is not UTF-8")  # the parser would take UTF-16, which `excess` cannot read
    check_nesting(raw, settings.max_json_depth, settings.max_json_values)


def parse_body(raw: bytes, settings: Settings) -> Any:
    check_shape(raw, settings)
    try:
        parsed = loads(raw)
    except json.JSONDecodeError as error:
        raise _malformed(f"{error.msg} at line {error.lineno}, column {error.colno}") from None
    except UnicodeError:
        raise _malformed("it is not UTF-8") from None
    except ValueError:
        raise _malformed("it holds NaN, Infinity or a number that is out of range") from None
    tools = parsed.get("tools") if isinstance(parsed, dict) else None
    if isinstance(tools, list) and len(tools) > settings.max_tools:
        detail = f"tools: there are {len(tools)}, and the limit is {settings.max_tools}."
        raise Invalid("too_many_tools", detail, param="tools")
    if isinstance(parsed, dict):
        check_parts(parsed, settings.max_parts)
    return parsed


def check_faults(raw: bytes, parsed: Any, kind: Any) -> None:
    """FastAPI describes every fault, at a kilobyte each, so a body that could have many is tried first."""
    if len(raw) > MAX_FAULTS and raw.count(b",") > MAX_FAULTS:
        try:
            TypeAdapter(kind).validate_python(parsed)
        except ValidationError as invalid:
            if (count := invalid.error_count()) > MAX_FAULTS:
                detail = f"The body has {count} faults, too many to list. Send a part of it to see them."
                raise Invalid("invalid_request", detail) from None


def _malformed(cause: str) -> Problem:
    return Problem(400, "malformed_json", f"The body is not valid JSON: {cause}.")

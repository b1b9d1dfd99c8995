"""Checks what a hook returned, and copies it into values that can be stored and sent."""

import json
import re
from typing import Any

from app.services.plugins.plugin import BadResult
from app.services.prompt import Section
from app.values.base import dumps_text, loads, replace_lone_surrogates
from app.values.messages import Tool
from app.values.tool_definitions import TOOL_NAME

MAX_CHARACTERS = 32_000
"""The most characters in one plugin's sections, or in its context for one turn."""


def _as_json(result: object) -> Any:
    try:
        return loads(json.dumps(result, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        raise BadResult("only what JSON can hold") from None


def ignored(result: object) -> None:
    return None


def facts(result: object) -> dict[str, Any]:
    found = {} if result is None else _as_json(result)
    if not isinstance(found, dict) or len(dumps_text(found)) > MAX_CHARACTERS:
        raise BadResult(f"a dict of at most {MAX_CHARACTERS} characters, or None")
    return found


def sections(result: object) -> list[Section]:
    found = facts(result)
    if not all(isinstance(text, str) for text in found.values()):
        raise BadResult("a dict of titles and texts, or None")
    return [Section(title, text) for title, text in found.items()]


def tools(result: object) -> tuple[Tool, ...]:
    listed = [] if result is None else _as_json(result)
    if not isinstance(listed, list):
        raise BadResult("a list of tools, or None")
    found = tuple(map(_tool, listed))
    if len({tool.name for tool in found}) < len(found):
        raise BadResult("each tool's name once")
    return found


def _tool(given: object) -> Tool:
    match {"description": "", "parameters": {}} | given if isinstance(given, dict) else None:
        case {"name": str(name), "description": str(description), "parameters": dict(parameters)} if (
            re.fullmatch(TOOL_NAME, name)
        ):
            return Tool(name, description, parameters or {"type": "object", "properties": {}})
    raise BadResult("tools as {name, description, parameters}, named with 1 to 64 letters, digits, _ or -")


def tool_result(result: object) -> str:
    return replace_lone_surrogates(result) if isinstance(result, str) else dumps_text(_as_json(result))

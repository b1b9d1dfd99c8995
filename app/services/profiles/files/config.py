"""Parses profile.toml, and reports its first mistake with the key and the line."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from app.errors import Invalid
from app.providers import default_model, host_for, traits, wire_for
from app.services.profiles.files.text import FileError
from app.values.json_access import member
from app.values.prefix import Choices
from app.values.profile import BUILT_IN_TOOLSETS, CacheConfig, Kind, ProfileConfig, ProviderConfig, Section
from app.values.profile_checks import NOT_FOR_SERVERS

Key = tuple[str, ...]

_WORDING = {
    "missing": "is required",
    "tuple_type": 'must be a list, such as ["a", "b"]',
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "string_type": "must be text in quotes",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "bool_parsing": "must be true or false",
}
_BY_NAME = ("mcp", "client_tools")
"""The tables that hold one table for each name."""
_MAX_VALUE_LINES = 30
"""Each line of a value costs a parse. After a longer value, an error's line number is approximate."""


@cache
def _time_zones() -> tuple[str, ...]:
    """Return the packaged list and not the system's, so that every replica knows the zone."""
    return tuple(files("tzdata").joinpath("zones").read_text("ascii").split())


def parse_config(text: str, known_toolsets: Collection[str]) -> ProfileConfig:
    try:
        config = ProfileConfig.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(text, str(error)) from None
    except RecursionError:
        raise FileError("is nested too deeply.") from None
    except ValidationError as error:
        # A misspelt key explains the missing one that it was meant to be.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        key = tuple(part for part in first["loc"] if isinstance(part, str) and part != "[key]")
        raise _key_error(text, key, _cause(first, key)) from None
    except ValueError:
        raise FileError("holds a number with too many digits.") from None

    zones = _time_zones()
    if config.timezone not in zones:
        cities = {zone.rpartition("/")[2]: zone for zone in zones}
        hint = _suggestion(config.timezone, cities | {zone: zone for zone in zones})
        cause = f"{config.timezone!r} is not a known time zone. {hint or 'Use a name such as Europe/Paris.'}"
        raise _key_error(text, ("timezone",), cause)

    toolsets = sorted({*BUILT_IN_TOOLSETS, *config.mcp, *known_toolsets})
    for toolset in config.toolsets:
        if toolset not in toolsets:
            hint = _suggestion(toolset, {name: name for name in toolsets})
            cause = f"has the unknown toolset {toolset!r}. {hint or f'''Known: {', '.join(toolsets)}.'''}"
            raise _key_error(text, ("toolsets",), cause)

    for name, tool in config.client_tools.items():
        _check_schema(text, ("client_tools", name, "parameters"), tool.parameters)

    _check_shared_variables(text, config)
    _check_extra(text, config.provider, config.model, config.cache, ())
    if (fallback := config.fallback) is not None:
        provider, own_kind = fallback.provider, config.provider and config.provider.kind
        if fallback.model is None and provider and provider.kind is not own_kind:
            raise _key_error(text, ("fallback",), "needs a model, since its provider is of another kind.")
        cache = fallback.cache or CacheConfig()
        _check_extra(text, provider, fallback.model or config.model, cache, ("fallback",))
    return config


def _check_schema(text: str, key: Key, schema: dict[str, Any]) -> None:
    """Refuse an invalid JSON Schema, for which a provider would refuse every turn."""
    # It is slow to import, and few profiles need it.
    from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]

    try:
        Draft202012Validator.check_schema(schema, format_checker=None)  # a pattern is not Python's
    except SchemaError as error:
        place = (*key, *map(str, error.path))
        raise _key_error(text, place, f"is not valid in a JSON Schema: {error.message[:200]}.") from None
    except RecursionError:
        raise _key_error(text, key, "is nested too deeply.") from None


def _check_shared_variables(text: str, config: ProfileConfig) -> None:
    """Refuse to give an MCP server one of the service's own variables, or any provider's usual key.

    Only files are checked, so that a stored version still opens after a release has added a provider.
    """
    keys = {host_for(kind).key_variable for kind in Kind}
    for name, server in config.mcp.items():
        for variable in filter(None, (*server.pass_env, server.token_env)):
            if variable in keys or variable.startswith("WARMPREFIX_"):
                key = ("mcp", name, "pass_env" if server.command else "token_env")
                raise _key_error(text, key, f"{NOT_FOR_SERVERS}.")


def _check_extra(
    text: str, provider: ProviderConfig | None, model: str | None, cache: CacheConfig, table: Key
) -> None:
    if provider is None:
        return
    model = model or default_model(provider.kind)
    try:
        wire_for(provider.kind).settings(
            provider, model, traits(provider.kind, model, cache), Choices(), "", True
        )
    except Invalid as problem:
        raise _key_error(text, (*table, "provider", "extra"), f"cannot be sent. {problem.detail}") from None


def _syntax_error(text: str, message: str) -> FileError:
    lines = text.split("\n")
    place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", message)
    line = int(place[1]) if place and place[1] else len(lines)
    cause = f"is not valid TOML: {message[: place.start()] if place else message}."
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", lines[line - 1]):
        cause += " Replace curly quotes and non-breaking spaces with plain ones."
    elif "\\" in lines[line - 1]:
        cause += " Put a Windows path in single quotes."
    elif message.startswith("Invalid value"):
        cause += " Text needs quotes, and true and false are lower case."
    return FileError(cause, line)


def _key_error(text: str, key: Key, cause: str) -> FileError:
    return FileError(f"{'.'.join(key)} {cause}", _line_of(text, key))


def _cause(error: ErrorDetails, key: Key) -> str:
    if error["type"] == "extra_forbidden":
        return f"is not a known key. {_key_hint(key)}"
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{_WORDING.get(error['type'], message)}."


def _key_hint(key: Key) -> str:
    table = (key[0], "NAME") if key[0] in _BY_NAME else key[:-1]
    known = list(_keys(ProfileConfig))
    siblings = {other[-1]: other[-1] for other in known if other[:-1] == table}
    homes = [other[:-1] for other in known if other[-1] == key[-1]]
    homes.sort(key=lambda home: home[:1] == ("fallback",))
    if homes:
        place = f"under [{'.'.join(homes[0])}]" if homes[0] else "above the first [table]"
        return f"It belongs {place}."
    return _suggestion(key[-1], siblings) or f"Known here: {', '.join(siblings)}."


def _keys(section: type[Section], table: Key = ()) -> Iterator[Key]:
    for name, field in section.model_fields.items():
        yield (*table, name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from _keys(kind, (*table, name, "NAME") if name in _BY_NAME else (*table, name))


def _suggestion(word: str, meanings: dict[str, str]) -> str:
    folded = {spelling.lower(): meaning for spelling, meaning in meanings.items()}
    close = get_close_matches(word[:80].lower(), folded, n=1)
    return f"Did you mean {folded[close[0]]!r}?" if close else ""


def _line_of(text: str, key: Key) -> int | None:
    """Return the line of `key`, or else of its nearest table. tomllib keeps no positions, so this bisects."""
    lines = text.split("\n")

    def defined_by(line: int) -> bool:
        for end in range(line, min(line + _MAX_VALUE_LINES, len(lines)) + 1):
            try:
                value = tomllib.loads("\n".join(lines[:end]))
            except tomllib.TOMLDecodeError:
                continue  # cut inside a value that spans lines
            return member(value, *key) is not None
        return False

    while key and not defined_by(len(lines)):
        key = key[:-1]
    return bisect_left(range(len(lines) + 1), True, key=defined_by) if key else None

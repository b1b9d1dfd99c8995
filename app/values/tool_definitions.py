"""Gives one canonical form to all equivalent ways of writing a tool's definition or its schema."""

from typing import Any

from app.values.base import dumps

_FIRST = {
    name: rank for rank, name in enumerate(("type", "name", "title", "description", "properties", "required"))
}
"""The order of keys that most programs write, so that their definitions stay as they are."""
_SETS = ("required", "type", "enum", "anyOf", "oneOf", "allOf", "allowed_callers", "tools")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("const", "default", "enum", "example", "examples", "input_examples")

TOOL_NAME = r"^[a-zA-Z0-9_-]{1,64}$"
"""The names that every provider accepts for a tool."""


def of_an_object(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """Refuse a schema of a tool's parameters that describes anything but an object."""
    if schema and schema.get("type", "object") != "object":
        raise ValueError('must be a JSON Schema of type "object"')
    return schema


def with_type(schema: dict[str, Any] | None) -> dict[str, Any]:
    """Return the schema of a tool's parameters with the type that providers require."""
    schema = schema or {"type": "object", "properties": {}}
    return schema if "type" in schema else {"type": "object", **schema}


def normalised(definition: Any) -> Any:
    """Return it with keys in one order, lists that are sets sorted, and whole numbers as integers."""
    if isinstance(definition, list):
        return [normalised(member) for member in definition]
    if not isinstance(definition, dict):
        return _data(definition)
    result = {}
    for key in sorted(definition, key=lambda key: (_FIRST.get(key, len(_FIRST)), key)):
        member = definition[key]
        if key in _DATA:
            member = _data(member)
        elif key in _BY_NAME and isinstance(member, dict):
            member = {name: normalised(member[name]) for name in sorted(member)}
        elif not isinstance(member, str):
            member = normalised(member)
        is_set = key in _SETS and isinstance(member, list) and len(member) > 1
        result[key] = sorted(member, key=dumps) if is_set else member
    return result


def _data(value: Any) -> Any:
    """Normalise a literal value in a schema. Its keys are no keywords, and its lists keep their order."""
    if isinstance(value, dict):
        return {key: _data(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_data(member) for member in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value

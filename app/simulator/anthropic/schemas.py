"""The schemas that Claude refuses for an output or a strict tool."""

from collections.abc import Iterator

from app.simulator.exchange import Json
from app.simulator.script import Refusal

UNSUPPORTED = (
    *("oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "uniqueItems"),
)


def check(schema: object, place: str) -> None:
    for one in _within(schema):
        if problem := _problem(one):
            raise Refusal(f"{place}: {problem}")
    definitions = schema.get("$defs", {}) if isinstance(schema, dict) else {}
    for target, held in (("#", schema), *((f"#/$defs/{name}", one) for name, one in definitions.items())):
        if any(one.get("$ref") == target for one in _within(held)):
            raise Refusal(f"{place}: Circular reference detected in schema definitions")


def _problem(schema: Json) -> str | None:
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        return "For 'object' type, 'additionalProperties' must be explicitly set to false"
    if "anyOf" in schema and ("type" in schema or "properties" in schema):
        return "For 'anyOf', 'type' and 'properties' are not supported"
    if schema.get("minItems", 0) not in (0, 1):
        return "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
    return next((f"property '{key}' is not supported" for key in UNSUPPORTED if key in schema), None)


def _within(schema: object) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    yield from _within(schema.get("items"))
    for keyword in ("properties", "$defs", "definitions", "anyOf", "allOf"):
        held = schema.get(keyword)
        for inner in held.values() if isinstance(held, dict) else held if isinstance(held, list) else ():
            yield from _within(inner)

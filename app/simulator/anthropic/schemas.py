"""The schemas that Claude refuses for an output or a strict tool."""

from app.simulator.exchange import Json, subschemas
from app.simulator.script import Refusal

UNSUPPORTED = (
    *("oneOf", "not", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems", "uniqueItems"),
)


def check(schema: object, place: str) -> None:
    for one in subschemas(schema):
        if problem := _problem(one):
            raise Refusal(f"{place}: {problem}")
    definitions = schema.get("$defs", {}) if isinstance(schema, dict) else {}
    for target, held in (("#", schema), *((f"#/$defs/{name}", one) for name, one in definitions.items())):
        if any(one.get("$ref") == target for one in subschemas(held)):
            raise Refusal(f"{place}: Circular reference detected in schema definitions")


def _problem(schema: Json) -> str | None:
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        return "For 'object' type, 'additionalProperties' must be explicitly set to false"
    if "anyOf" in schema and ("type" in schema or "properties" in schema):
        return "For 'anyOf', 'type' and 'properties' are not supported"
    if schema.get("minItems", 0) not in (0, 1):
        return "For 'array' type, 'minItems' values other than 0 or 1 are not supported"
    return next((f"property '{key}' is not supported" for key in UNSUPPORTED if key in schema), None)

"""Rewrites a schema into the part of JSON Schema that Claude enforces, for outputs and strict tools.

A constraint that Claude would refuse moves into the description, where the model still reads it.
"""

import json
import re
from graphlib import CycleError, TopologicalSorter
from typing import Any

from app.providers.wires.reader import Json
from app.values.json_access import as_object

DEFINITIONS = ("$defs", "definitions")
_NOTES = ("description", "title", "default", *DEFINITIONS)
_LABELS = ("$schema", "$id", "$comment")
"""The keywords that constrain nothing."""
_TYPE_KEYWORDS = ("type", "properties", "$ref", "anyOf", "oneOf", "allOf", "enum", "const")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_REFUSED_PATTERN = re.compile(r"\\[1-9kbB]|\(\?<?[=!]|\d{3},?\}")
"""Matches what Claude refuses: backreferences, word boundaries, lookarounds, large repetitions."""


class Unenforceable(Exception):
    """No rewriting would keep the schema's meaning. The message completes "a schema that ..."."""


def enforceable(schema: Json) -> Json:
    uses: dict[str, set[str]] = {"#": set()}
    definitions = {
        section: {
            name: _rewritten(one, uses.setdefault(_pointer(section, name), set()))
            for name, one in held.items()
        }
        for section in DEFINITIONS
        if isinstance(held := schema.get(section), dict)
    }
    root = _rewritten(schema, uses["#"])
    if any(not used <= uses.keys() for used in uses.values()):
        raise Unenforceable("has a `$ref` to something other than one of its `$defs`")
    uses["#"] |= uses.keys() - {"#"}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        raise Unenforceable("is recursive") from None
    return root | definitions


def described(schema: Json, constraints: Json) -> Json:
    """Return the schema with these keywords quoted at the end of its description."""
    if not constraints:
        return schema
    quoted = f"It must also satisfy this JSON Schema: {json.dumps(constraints, ensure_ascii=False)}"
    return schema | {"description": f"{schema.get('description', '')} {quoted}".strip()}


def _pointer(section: str, name: str) -> str:
    return f"#/{section}/{name.replace('~', '~0').replace('/', '~1')}"


def _rewritten(schema: Any, uses: set[str]) -> Json:
    """Rewrite one schema, leaving out its definitions, and add the targets of its references to `uses`."""
    while isinstance(schema, dict) and isinstance(schema.get("allOf"), list):
        schema = _merged(schema)
    if not isinstance(schema, dict):
        raise Unenforceable("has a value without a `type`")
    schema = {key: value for key, value in schema.items() if key not in (*_LABELS, *DEFINITIONS)}
    if "$ref" in schema:
        uses.add(str(schema["$ref"]))
        kept = {"$ref": schema["$ref"]}
    elif choice := _choice(schema):
        kept = {"anyOf": [_rewritten(branch, uses) for branch in schema.pop(choice)]}
    else:
        kept = _plain(schema, uses)
    rest = {key: value for key, value in schema.items() if key not in (*kept, *_NOTES)}
    if _names_other_keys(rest, kept.get("properties", {})) and "anyOf" not in kept:
        raise Unenforceable("gives an object keys outside its `properties`")
    if "minItems" in rest and "type" in kept:
        kept["minItems"] = 1
    return described({key: schema[key] for key in _NOTES if key in schema} | kept, rest)


def _merged(schema: Json) -> Json:
    """Merge the branches of `allOf` into one schema, since closed objects would exclude each other's keys."""
    merged: Json = {}
    forms: dict[str, list[Any]] = {}
    required: list[str] = []
    for branch in ({key: value for key, value in schema.items() if key != "allOf"}, *schema["allOf"]):
        for key, value in as_object(branch).items():
            if key == "required" and isinstance(value, list):
                required += map(str, value)
            elif key == "properties" and isinstance(value, dict):
                for name, one in value.items():
                    forms.setdefault(name, []).append(one)
            elif merged.setdefault(key, value) != value and key not in _NOTES:
                raise Unenforceable(f"states `{key}` in two ways under `allOf`")
    if forms:
        merged["properties"] = {name: {"allOf": of} if of[1:] else of[0] for name, of in forms.items()}
    return merged | {"required": list(dict.fromkeys(required))} if required else merged


def _choice(schema: Json) -> str | None:
    """Return `anyOf` or `oneOf` if its branches describe the value. Claude takes no `type` beside it."""
    for keyword in ("anyOf", "oneOf") if "properties" not in schema else ():
        branches = schema.get(keyword)
        if isinstance(branches, list) and all(map(_has_type, branches)):
            return keyword
    return None


def _plain(schema: Json, uses: set[str]) -> Json:
    """Return the keywords that Claude enforces, from a schema that is neither a reference nor a choice."""
    kept = {key: value for key, value in schema.items() if _is_supported(key, value)}
    kinds = kept["type"] if isinstance(kept.get("type"), list) else [kept.get("type")]
    if "object" in kinds or "properties" in schema:
        return {"type": "object"} | kept | _closed(schema, uses)
    if not _has_type(kept):
        raise Unenforceable("has a value without a `type`")
    if _has_type(schema.get("items")) and "prefixItems" not in schema:
        kept["items"] = _rewritten(schema["items"], uses)
    return kept


def _closed(schema: Json, uses: set[str]) -> Json:
    """Return the keywords that limit an object to its listed keys. What fits them also fits the original."""
    properties, others = schema.get("properties"), schema.get("additionalProperties")
    is_map = _has_type(others) or schema.get("patternProperties")
    if is_map or (not properties and others is not False and (properties is None or others is not None)):
        raise Unenforceable("has an object whose keys are not listed in `properties`")
    listed = as_object(properties)
    if _names_other_keys({"required": schema.get("required")}, listed):
        raise Unenforceable("requires a key that is not in `properties`")
    required = {"required": schema["required"]} if "required" in schema else {}
    rewritten = {name: _rewritten(one, uses) for name, one in listed.items()}
    return {"properties": rewritten, **required, "additionalProperties": False}


def _is_supported(key: str, value: Any) -> bool:
    match key, value:
        case "enum", list():
            return not any(isinstance(one, dict | list) for one in value)
        case "const", _:
            return not isinstance(value, dict | list)
        case "pattern", str():
            return not _REFUSED_PATTERN.search(value)
        case "format", _:
            return value in _FORMATS
        case "minItems", _:
            return value in (0, 1)
    return key == "type"


def _has_type(schema: Any) -> bool:
    return isinstance(schema, dict) and any(key in schema for key in _TYPE_KEYWORDS)


def _names_other_keys(schema: Any, listed: Json) -> bool:
    """Whether the schema, or a branch of it, has keys that a closed object of `listed` would forbid."""
    if isinstance(schema, list):
        return any(_names_other_keys(branch, listed) for branch in schema)
    if not isinstance(schema, dict):
        return False
    names = (schema.get("properties"), schema.get("required"))
    return (
        "$ref" in schema
        or any(str(name) not in listed for held in names if isinstance(held, dict | list) for name in held)
        or any(_names_other_keys(schema.get(key), listed) for key in ("anyOf", "oneOf", "then", "else"))
    )

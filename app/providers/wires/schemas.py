"""Adapts a tool's JSON Schema to what a vendor's models take. A schema that they take stays as it is.

An adapted schema depends only on the original. Unless its tool is strict, it allows at least as much.
"""

from typing import Any

from app.providers.names import vendor_of
from app.providers.wires.reader import Json
from app.providers.wires.strict_schemas import DEFINITIONS, Unenforceable, described, enforceable
from app.values.json_access import as_array, as_object
from app.values.messages import Tool
from app.values.prefix import RequestSettings

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = {"anthropic": _COMBINATORS, "openai": (*_COMBINATORS, "enum", "not")}
_NEEDS_ITEMS = ("openai", "google")
_HOLD_SCHEMAS = (*_COMBINATORS, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", *DEFINITIONS)
_MAX_DEPTH = 16
"""How far branches of branches are followed."""


def adapted_tool(tool: Tool, settings: RequestSettings, hosts_vendor: str | None) -> Tool:
    """Return the tool as the model of `settings` takes it, by the rules of the session's revision."""
    if not settings.revision:
        return tool
    maker = vendor_of(settings.known_as)
    schema = adapted(tool.parameters, maker or hosts_vendor)
    if settings.revision >= 2:
        left_out = [key for key in ("enum", "not") if key in tool.parameters and key not in schema]
        schema = described(schema, {key: tool.parameters[key] for key in left_out})
        if tool.strict and maker == "anthropic":
            try:
                schema = enforceable({"type": "object"} | schema)
            except Unenforceable:  # the model still reads all of it
                return tool.replace(parameters=schema, strict=False)
    return tool.replace(parameters=schema)


def adapted(schema: Json, vendor: str | None) -> Json:
    if refused := _REFUSED_AT_ROOT.get(vendor or ""):
        if any(keyword in schema for keyword in _COMBINATORS):
            schema = _one_object(schema)
        schema = {key: value for key, value in schema.items() if key not in refused}
        if schema.get("type", "object") != "object":
            schema["type"] = "object"
    return _with_items(schema) if vendor in _NEEDS_ITEMS else schema


def _one_object(schema: Json) -> Json:
    """Merge the root's branches into one object, whose description explains the choice between them."""
    branches = _Branches(schema)
    required = branches.visit(schema, 0)
    properties = {
        name: {"anyOf": list(forms.values())} if len(forms) > 1 else next(iter(forms.values()))
        for name, forms in branches.properties.items()
    }
    merged = schema | {"properties": properties | as_object(schema.get("properties"))}
    if required:
        merged["required"] = required
    if branches.choices:
        merged["description"] = " ".join([str(schema.get("description", "")), *branches.choices]).strip()
    return merged


class _Branches:
    def __init__(self, root: Json) -> None:
        self.properties: dict[str, dict[str, Any]] = {}
        """The different schemas of each property."""
        self.choices: list[str] = []
        self._unvisited = {
            f"#/{section}/{name}": schema
            for section in DEFINITIONS
            for name, schema in as_object(root.get(section)).items()
        }

    def visit(self, schema: object, depth: int) -> list[str]:
        """Collect a branch's properties, and return those that it always requires."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return []
        for name, form in as_object(schema.get("properties")).items():
            self.properties.setdefault(name, {}).setdefault(repr(form), form)
        required = [name for name in as_array(schema.get("required")) if isinstance(name, str)]
        for part in (self._unvisited.pop(str(schema.get("$ref")), None), *as_array(schema.get("allOf"))):
            required += self.visit(part, depth + 1)
        for keyword in ("anyOf", "oneOf"):
            if options := [self.visit(option, depth + 1) for option in as_array(schema.get(keyword))]:
                always = set(options[0]).intersection(*options)
                required += [name for name in options[0] if name in always]
                if all(len(option) > len(always) for option in options):
                    listed = "; ".join(", ".join(option) for option in options)
                    self.choices.append(f"Give one of these sets of arguments: {listed}.")
        return list(dict.fromkeys(required))


def _with_items(schema: Any) -> Any:
    """Return the schema with `items` on every array. Values, such as a `default`, are left alone."""
    if isinstance(schema, list):
        return [_with_items(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_SCHEMAS:
            schema[key] = _with_items(value)
        elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            schema[key] = {name: _with_items(one) for name, one in value.items()}
    if isinstance(schema.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        schema["prefixItems"] = schema.pop("items")
    if "array" in (schema.get("type"), *as_array(schema.get("type"))):
        schema.setdefault("items", {})
    return schema

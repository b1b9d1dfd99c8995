"""Builds the OpenAPI document: adds what FastAPI cannot see, and adapts it for client generators."""

import json
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from app.routers.http.routing import ApiRoute
from app.schemas import browser
from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE, ProblemOut
from app.schemas.events import PAYLOADS

Json = dict[str, Any]

_OPENAI_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "object", "required": ["message", "type", "code"]}},
}
_TENANT = {
    "name": "tenant",
    "in": "query",
    "description": "For admins: the tenant to act as.",
    "schema": {"type": "string", "maxLength": MAX_NAME_LENGTH, "pattern": PRINTABLE},
}
_SCHEMAS = "#/components/schemas/"


def describe(app: FastAPI) -> dict[str, Any]:
    document = FastAPI.openapi(app)
    schemas = document["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas |= {"Problem": ProblemOut.model_json_schema(), "OpenAIError": _OPENAI_ERROR}
    schemas = _event_schemas(PAYLOADS, "") | schemas
    schemas |= _event_schemas(browser.PAYLOADS, "Browser") | _schemas(browser.REPLIES.values())
    for name, schema in schemas.items():
        _fit_for_generators(name, schema)
    keys = {"key": {"type": "http", "scheme": "bearer"}}
    document["components"] |= {"schemas": schemas, "securitySchemes": keys}

    for path, operations in document["paths"].items():
        kind, name = ("json", "OpenAIError") if path.startswith("/v1/") else ("problem+json", "Problem")
        content = {f"application/{kind}": {"schema": {"$ref": _SCHEMAS + name}}}
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "An error.", "content": content}
            _describe_stream(operation, schemas)
            if "operations" not in operation["tags"]:
                operation["security"] = [{"key": []}]
                operation.setdefault("parameters", []).append(_TENANT)
    for route in app.routes:
        if isinstance(route, ApiRoute) and route.is_narrowed and route.status_code != 204:
            for method in route.methods or ():
                _add_browser_forms(document["paths"][route.path_format][method.lower()], route, schemas)
    return document


def _add_browser_forms(operation: Json, route: ApiRoute, schemas: Json) -> None:
    """Describe each reply as a union of what an API key gets and what a browser gets."""
    content = operation["responses"][str(route.status_code or 200)]["content"]
    if stream := content.get("text/event-stream"):
        stream["itemSchema"] = {
            "anyOf": [stream["itemSchema"], {"$ref": f"{_SCHEMAS}BrowserServerSentEvent"}]
        }
    if route.response_model is None:
        return
    name, whole = browser.REPLIES[route.response_model].__name__, content["application/json"]
    whole["schema"] = {"anyOf": [whole["schema"], {"$ref": _SCHEMAS + name}]}
    if stream:
        stream["schema"] = {"anyOf": [stream["schema"], _streamed(name, schemas)]}


def _describe_stream(operation: Json, schemas: Json) -> None:
    """Describe a streamed reply, with each event in `itemSchema`.

    Generators read only `schema`, and join a reply's media types in one union. So that has the fields of the
    JSON reply, which the events add up to. It has no `type`, and so holds for a list of events too.
    """
    content = operation["responses"].get("200", {}).get("content", {})
    if not (stream := content.get("text/event-stream")):
        return
    untyped = stream.pop("schema")
    stream["itemSchema"] = {"$ref": f"{_SCHEMAS}ServerSentEvent"} if "turns" in operation["tags"] else untyped
    if whole := content.get("application/json", {}).get("schema", {}).get("$ref", "").removeprefix(_SCHEMAS):
        stream["schema"] = _streamed(whole, schemas)


def _streamed(whole: str, schemas: Json) -> Json:
    fields = {key: schemas[whole][key] for key in ("properties", "required")}
    schemas[f"{whole}Streamed"] = {"description": "What the events of a stream add up to.", **fields}
    return {"$ref": f"{_SCHEMAS}{whole}Streamed"}


def _schemas(models: Iterable[type[BaseModel]]) -> Json:
    """Return the JSON Schemas of these models and of the models nested in them."""
    schemas: Json = {}
    for model in models:
        schema = model.model_json_schema(ref_template=_SCHEMAS + "{model}")
        schemas |= schema.pop("$defs", {}) | {model.__name__: schema}
    return schemas


def _event_schemas(payloads: dict[str, type[BaseModel]], prefix: str) -> Json:
    schemas = _schemas(payloads.values())
    parsed, as_sent = [], []
    for name, payload in payloads.items():
        title, data = prefix + name.title().replace(".", "") + "Event", {"$ref": _SCHEMAS + payload.__name__}
        schemas[title] = _event(name, data)
        parsed.append({"$ref": _SCHEMAS + title})
        text = {"type": "string", "contentMediaType": "application/json", "contentSchema": data}
        as_sent.append(_event(name, text))
    return schemas | {
        f"{prefix}TurnEvent": {"description": "An event of a turn, with its `data` parsed.", "oneOf": parsed},
        f"{prefix}ServerSentEvent": {"description": "An event of a turn, as it is sent.", "oneOf": as_sent},
    }


def _event(name: str, data: Json) -> Json:
    properties = {"id": {"type": "string"}, "event": {"type": "string", "const": name}, "data": data}
    return {"type": "object", "required": ["event", "data"], "properties": properties}


def _fit_for_generators(name: str, schema: Json) -> None:
    """Give a schema a distinct title, and move its fields' defaults into their descriptions.

    openapi-python-client needs the titles, and openapi-typescript makes a field with a default required.
    """
    schema["title"] = name
    for field in schema.get("properties", {}).values():
        if (default := field.pop("default", None)) is not None:
            field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".strip()

"""The OpenAPI document: FastAPI's own, with the keys and the errors that it cannot see."""

from typing import Any

from fastapi import FastAPI

from app.schemas.common import MAX_NAME_LENGTH, PRINTABLE, ProblemOut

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


def describe(app: FastAPI) -> dict[str, Any]:
    document = FastAPI.openapi(app)
    components = document["components"]
    for unused in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(unused, None)
    components["schemas"] |= {"Problem": ProblemOut.model_json_schema(), "OpenAIError": _OPENAI_ERROR}
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}

    for path, operations in document["paths"].items():
        kind, name = ("json", "OpenAIError") if path.startswith("/v1/") else ("problem+json", "Problem")
        content = {f"application/{kind}": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "An error.", "content": content}
            if "operations" not in operation["tags"]:
                operation["security"] = [{"key": []}]
                operation.setdefault("parameters", []).append(_TENANT)
    return document

"""Reads forms in two steps, so that a page can give back what was typed when it refuses it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError

from app.errors import Invalid
from app.routers.http import audit
from app.routers.http.bodies import read_body
from app.routers.http.deps import ServicesDep
from app.settings import MIB
from app.values.rehearsals import MAX_TURNS

Form = TypeVar("Form", bound=BaseModel)

MAX_FIELDS = 30
MAX_FORM_BYTES = MIB

_NAME = "must be one line of at most 256 characters."
_EXPECTED = {
    "message": "type something to send.",
    "percent": "must be a number, such as 20, above 0 and at most 100.",
    "steps": "must be up to 20 rising percentages, such as 5, 25, 100.",
    "step_turns": "must be a whole number above 0, such as 500.",
    **dict.fromkeys(("failures", "cost", "latency"), "must be a percentage, such as 5, or off."),
    "score": "must be a number from 0 to 2, such as 0.1, or off.",
    "turns": f"must be a whole number from 1 to {MAX_TURNS}.",
    "max_usd": "must be an amount of dollars above 0, such as 2.50.",
    "mode": "choose one of the modes on the form.",
    "span": "must be 1h, 24h, 7d or 30d.",
    "since": "must be a date or a time, such as 2026-12-25.",
    "expires_in": "must be a duration of at most ten years, such as 12h or 90d, or empty.",
    "epoch": "must be a refresh's number.",
    **dict.fromkeys(("find", "user", "profile", "session_id", "version", "tenant", "name"), _NAME),
}
"""The error message for each field that people type. Other fields come from the console's own links."""


async def read_form(request: Request, services: ServicesDep) -> dict[str, str]:
    body = await read_body(request, services.settings, min(MAX_FORM_BYTES, services.settings.max_body_bytes))
    try:
        fields = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise Invalid("invalid_request", "The body is not one of the console's forms, in UTF-8.") from None
    typed = {name: value.replace("\r\n", "\n") for name, value in fields}
    audit.note_asked(request.scope, typed, ("tenant", "name", "profile"))
    return typed


Typed = Annotated[dict[str, str], Depends(read_form)]


def checked(form: type[Form], typed: Mapping[str, str]) -> Form:
    try:
        return form.model_validate({name: value for name, value in typed.items() if value}, strict=False)
    except ValidationError as error:
        raise invalid(error.errors()) from None


def invalid(errors: Sequence[Any]) -> Invalid:
    def cause(error: Any) -> str:
        name = next(part for part in reversed(error["loc"]) if isinstance(part, str))
        return f"{name}: {_EXPECTED.get(name) or error['msg'].removeprefix('Value error, ')}"

    return Invalid("invalid_request", " ".join(map(cause, errors)))

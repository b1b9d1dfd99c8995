"""Reads forms in two steps, so that a page can give back what was typed when it refuses it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError

from app.errors import Invalid
from app.routers.http.bodies import read_body
from app.routers.http.deps import ServicesDep

Form = TypeVar("Form", bound=BaseModel)

MAX_FIELDS = 20


async def _typed(request: Request, services: ServicesDep) -> dict[str, str]:
    body = await read_body(request, services.settings)
    try:
        fields = parse_qsl(body.decode(), errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        raise Invalid("invalid_request", "The body is not one of the console's forms, in UTF-8.") from None
    return {name: value.replace("\r\n", "\n") for name, value in fields}


Typed = Annotated[dict[str, str], Depends(_typed)]
"""The fields that were filled in."""


def checked(form: type[Form], typed: Mapping[str, str]) -> Form:
    try:
        return form.model_validate(typed)
    except ValidationError as error:
        raise invalid(error.errors()) from None


def invalid(errors: Sequence[Any]) -> Invalid:
    causes = (f"{error['loc'][-1]}: {error['msg'].removeprefix('Value error, ')}" for error in errors)
    return Invalid("invalid_request", "; ".join(causes))

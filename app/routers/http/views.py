"""Narrows replies for browsers. Routes always answer as they would to an API key."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import Response

from app.errors import Problem
from app.routers.http.streams import TurnStream, payload_of
from app.schemas.browser import PAYLOADS, REPLIES, narrowed
from app.schemas.browser_errors import problem_for_browser
from app.values.events import Event


@contextmanager
def narrowed_errors() -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        raise problem_for_browser(problem) from None


def narrowed_reply(response: Response, model: Any) -> Response:
    """Cut a route's reply down to what a browser may read.

    `model` is the route's `response_model`. A reply that has no form for browsers fails the request.
    """
    if response.status_code == 204:
        return response
    if isinstance(response, TurnStream):
        return TurnStream(response.feed, response.after, _browser_payload)
    if model is None and response.headers.get("content-disposition", "").startswith("attachment"):
        return response
    body = narrowed(REPLIES[model], bytes(response.body))
    return Response(body, response.status_code, media_type="application/json")


def _browser_payload(event: Event) -> bytes:
    return narrowed(PAYLOADS[event.name], payload_of(event)) if event.name in PAYLOADS else b""

"""Forwards the vendors' own paths under `/relay/{profile}/`, byte for byte."""

import asyncio
import logging
from functools import partial

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.routing import Match, Route, Router
from starlette.types import Message, Receive, Scope, Send

from app import logs
from app.errors import Problem
from app.routers.http.bodies import hold_bytes, read_body
from app.routers.http.problems import problem_response
from app.routers.http.revocation import KeyEnded
from app.routers.http.streams import body_part
from app.services.container import Services
from app.services.relay.headers import CREDENTIALS, Headers
from app.services.relay.parsing import body_limit, uncompressed
from app.services.relay.paths import operation_at
from app.services.relay.request import Incoming

logger = logging.getLogger(__name__)

_KEY = b"x-warmprefix-key"
_HUNG_UP = 499
"""What nginx logs for a client that left before it got a status."""


class RelayEndpoint:
    """The endpoint, in plain ASGI, since a response class would add its own cost to every chunk."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = router.routes[0]
        metrics, answered = scope["app"].state.services.metrics, False

        def count(status: int) -> None:
            nonlocal answered
            if not answered:
                answered = True
                metrics.count_relayed(scope["path_params"]["profile"], status)

        async def send_counted(message: Message) -> None:
            await send(message)
            if "status" in message:
                count(message["status"])

        try:
            await _answer(scope, receive, send_counted)
        except Problem as problem:
            count(problem.status)
            raise
        except KeyEnded:
            count(401)
            raise
        except Exception as error:
            count(_HUNG_UP if isinstance(error, ClientDisconnect) else 500)
            raise
        finally:
            count(_HUNG_UP)


async def _answer(scope: Scope, receive: Receive, send: Send) -> None:
    if _asks_for_websocket(scope):
        refusal = Problem(426, "websocket_not_relayed", "The relay takes no WebSocket. Send a plain POST.")
        await problem_response(refusal, scope["path"])(scope, receive, send)
        return
    request = Request(scope, receive)
    services: Services = request.app.state.services
    incoming = await _admitted(request, services)
    try:
        async with asyncio.timeout(None) as call:
            listening = asyncio.create_task(_end_on_hang_up(receive, call))
            try:
                await _pass_on(services, incoming, send)
            finally:
                listening.cancel()
    except TimeoutError:
        if not call.expired():
            raise


class _RelayRoute(Route):
    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Match a WebSocket handshake too, to which a server may give a type that `Route` does not match."""
        return super().matches({**scope, "type": "http"} if scope["type"] == "websocket" else scope)


def _asks_for_websocket(scope: Scope) -> bool:
    """Whether it is a handshake. Codex sends one first, and turns to HTTP at once only on a 426."""
    if scope["type"] == "websocket":
        return True
    upgrades = (value for name, value in scope["headers"] if name == b"upgrade")
    return scope["method"] == "GET" and any(b"websocket" in value.lower() for value in upgrades)


async def _admitted(request: Request, services: Services) -> Incoming:
    """Identify the caller and check that they may use the profile. Only then read the body."""
    headers: Headers = {}
    for name, value in request.scope["headers"]:
        headers[name] = b"%b, %b" % (headers[name], value) if name in headers else value
    given = {name: _key_in(headers[name]) for name in (_KEY, *CREDENTIALS) if name in headers}
    ours = {
        name: key
        for name in given
        for key in map(_key_in, headers[name].split(b","))  # a header may have been sent twice
        if services.access.is_key(key)
    }
    caller = await services.access.identify(next(iter((ours or given).values()), None))
    request.state.caller = caller
    logs.tenant.set(caller.own_tenant)

    operation = operation_at(request.method, "/" + request.path_params["path"])
    version = await services.relay.profiles.admit(request.path_params["profile"], caller.own_tenant)
    logs.profile.set(version.profile)
    incoming = Incoming(
        tenant=caller.own_tenant,
        version=version,
        operation=operation,
        query=request.scope["query_string"],
        headers={name: value for name, value in headers.items() if name not in ours},
        raw=b"",
        plain=b"",
    )
    if incoming.settings.credentials == "client" and ours and _KEY not in ours:
        detail = "This profile takes your own key for the provider. Send this service's as X-Warmprefix-Key."
        raise Problem(401, "missing_key", detail)
    limit = body_limit(operation.protocol, services.settings)
    plain = raw = await read_body(request, services.settings, limit)
    if coding := headers.get(b"content-encoding"):
        plain = await uncompressed(raw, coding, limit, partial(hold_bytes, request))
    return incoming.replace(raw=raw, plain=plain)


def _key_in(value: bytes) -> str:
    value = value.lstrip()
    return (value[7:] if value[:7].lower() == b"bearer " else value).strip().decode(errors="replace")


async def _pass_on(services: Services, incoming: Incoming, send: Send) -> None:
    started = False
    try:
        async with services.relay.exchange(incoming) as reply:
            await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
            started = True
            while chunk := await reply.read():
                await send(body_part(chunk))
    except Problem as problem:
        if not started:
            if problem.status >= 500:
                logger.warning("a relayed request failed (%s)", problem.code)
            raise
        # Left unfinished, the reply breaks off for the client as it did for us.
        logger.warning("a relayed reply broke off (%s)", problem.code)
        return
    await send({"type": "http.response.body", "body": b""})


async def _end_on_hang_up(receive: Receive, call: asyncio.Timeout) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    call.reschedule(0)


router = Router([_RelayRoute("/relay/{profile}/{path:path}", RelayEndpoint())])

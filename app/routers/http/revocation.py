"""Ends a request that is under way when its stored key is revoked or expires."""

import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import Problem
from app.routers.http.problems import problem_response
from app.services.access.keyring import Keyring
from app.values.sessions import Caller

logger = logging.getLogger(__name__)


class KeyEnded(Exception):
    """It is no `Problem`, so that it passes the routes' handlers, which would try to answer."""


class WhileKeyWorks:
    """Checks the key before each piece of a request's body is read, and each piece of its reply is sent.

    So a stream that is held open gets nothing more, and a body that is sent slowly starts nothing.
    """

    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app = app
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, started = scope.setdefault("state", {}), False

        def check() -> None:
            caller: Caller | None = state.get("caller")
            if caller and caller.key_id and self._keyring.has_ended(caller.key_id):
                raise KeyEnded

        async def receive_checked() -> Message:
            message = await receive()
            if message.get("body"):
                check()
            return message

        async def send_checked(message: Message) -> None:
            nonlocal started
            check()
            started = True
            await send(message)

        try:
            await self._app(scope, receive_checked, send_checked)
        except KeyEnded:
            logger.info("a request was cut off, since its key was revoked or has expired")
            if not started:  # otherwise the reply is left unfinished, so that it cannot pass for a whole one
                code = "invalid_token" if state["caller"].browser else "invalid_key"
                problem = Problem(401, code, "The API key was revoked, or expired, during this request.")
                await problem_response(problem, scope["path"])(scope, receive, send)

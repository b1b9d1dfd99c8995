"""The HTTP client through which commands call the API."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, ValidationError

from app.cli.terminal import complain
from app.errors import Problem, StartupError
from app.schemas.common import Page
from app.values.addresses import leads_to_this_machine

_TIMEOUT = httpx2.Timeout(60, connect=5)  # an idle stream still sends keep-alive comments
_PAGE = 1000
_POLL_SECONDS = (0.2, 0.5, 1.0, 2.0)
"""The pauses between two readings. The last one repeats."""
_RETRY_SECONDS = 600
"""For how many seconds a command that waits goes on asking a service that does not answer."""

M = TypeVar("M", bound=BaseModel)
Query = Mapping[str, str | int | None]


class Resource(BaseModel, extra="allow"):
    """Any object of the API that has an id, with its other fields unchecked."""

    id: str


class NoAnswer(StartupError):
    """The service could not be reached, or a proxy answered in its place."""


class Client:
    def __init__(
        self,
        url: str,
        key: str | None,
        transport: httpx2.BaseTransport | None = None,
        pause: Callable[[float], None] = time.sleep,
    ) -> None:
        try:
            address = httpx2.URL(url)
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise StartupError("--url must be an address such as http://127.0.0.1:8000.")
        if key and not (key.isascii() and key.isprintable()):
            raise StartupError("--api-key holds characters that no key has.")
        self._pause = pause
        self._place = f"{address.scheme}://{address.netloc.decode()}"
        self._http = httpx2.Client(
            base_url=address,
            headers={"authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=_TIMEOUT,
            trust_env=not leads_to_this_machine(address.host),
            transport=transport,
        )

    def close(self) -> None:
        self._http.close()

    def ask(
        self,
        shape: type[M],
        method: str,
        path: Sequence[str],
        body: object = None,
        query: Query | None = None,
    ) -> M:
        """Send one request, and return its reply as a `shape`. An error of the API raises `Problem`."""
        with self._send(method, path, body, query) as response:
            try:
                return shape.model_validate(_json_object(response))
            except ValidationError:
                raise self._unexpected(response) from None

    def listing(self, shape: type[M], path: Sequence[str], query: Query, limit: int | None) -> list[M]:
        """Return up to `limit` items, from as many pages as that takes."""
        return list(islice(self.items(shape, path, query, min(_PAGE, limit or _PAGE)), limit))

    def items(self, shape: type[M], path: Sequence[str], query: Query, size: int) -> Iterator[M]:
        """Yield a list's items, and ask for a page of `size` more only when they are wanted."""
        cursor = None
        while True:
            page = self.ask(Page[shape], "GET", path, query={**query, "limit": size, "cursor": cursor})  # type: ignore[valid-type]
            yield from page.data
            if (cursor := page.next_cursor) is None:
                return

    def watch(self, shape: type[M], path: Sequence[str]) -> Iterator[M]:
        """Read an object again and again. A service that is away for a while, as in a restart, is awaited."""
        pauses, lost_at = iter(_POLL_SECONDS), None
        while True:
            began = time.monotonic()
            try:
                found = self.ask(shape, "GET", path)
            except (NoAnswer, Problem) as error:
                if isinstance(error, Problem) and error.status != 503:
                    raise
                if lost_at is None:
                    lost_at = began
                    complain(f"warning: {error} Trying again for {_RETRY_SECONDS // 60} minutes.")
                elif began - lost_at >= _RETRY_SECONDS:
                    raise
                self._pause(next(pauses, _POLL_SECONDS[-1]))
                continue
            lost_at, took = None, time.monotonic() - began
            yield found
            # A reading that is much work for the service is asked for less often.
            self._pause(max(next(pauses, _POLL_SECONDS[-1]), min(5 * took, 30)))

    def delete(self, path: Sequence[str]) -> None:
        with self._send("DELETE", path) as response:
            if response.status_code != 204:
                raise self._unexpected(response)

    def turn(self, session_id: str, text: str) -> Iterator[tuple[str, Any]]:
        """Run a turn, and yield the name and data of each of its events."""
        body = {"input": text, "stream": True}
        with self._send("POST", ["sessions", session_id, "turns"], body) as response:
            for event in httpx2.EventSource(response, max_event_size=None):
                yield event.event, event.json() if event.data else None
                if event.event == "turn.finished":
                    return
        raise StartupError(f"The reply was cut off. Go on with --session {session_id}.")

    @contextmanager
    def _send(
        self, method: str, path: Sequence[str], body: object = None, query: Query | None = None
    ) -> Iterator[httpx2.Response]:
        for part in path:
            if part in ("", ".", "..") or "/" in part:  # even when quoted, it would lead to another route
                raise StartupError(f"{part!r} cannot be a name or an id.")
        url = "".join(f"/{quote(part, safe='')}" for part in path)
        # Escaped to ASCII, since a terminal's undecodable bytes arrive as lone surrogates.
        content = None if body is None else json.dumps(body)
        headers = {} if body is None else {"content-type": "application/json"}
        params = {name: value for name, value in (query or {}).items() if value is not None}
        try:
            with self._http.stream(method, url, params=params, content=content, headers=headers) as response:
                if not response.is_success:
                    problem = _json_object(response)
                    if not {"code", "detail"} <= problem.keys():
                        raise self._unexpected(response)
                    raise Problem(response.status_code, problem["code"], problem["detail"])
                yield response
        except httpx2.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise NoAnswer(f"No answer from {self._place}: {cause}. Is `warmprefix serve` running?") from None

    def _unexpected(self, response: httpx2.Response) -> StartupError:
        kind = NoAnswer if response.is_server_error else StartupError
        return kind(f"{self._place} answered {response.status_code}, but not as warmprefix does.")


def _json_object(response: httpx2.Response) -> dict[str, Any]:
    try:
        found = json.loads(response.read())
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}

"""The few calls to a running service that `chat` makes."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from app.errors import Problem, StartupError
from app.settings import is_loopback

_TIMEOUT = httpx.Timeout(60, connect=5)  # a stream that has nothing to say still sends a sign of life


class Client:
    def __init__(self, url: str, key: str | None) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise StartupError("--url must be an address such as http://127.0.0.1:8000.")
        if key and not (key.isascii() and key.isprintable()):
            raise StartupError("--api-key holds characters that no key has.")
        self._place = f"{address.scheme}://{address.netloc.decode()}"
        self._http = httpx.Client(
            base_url=address,
            headers={"authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=_TIMEOUT,
            trust_env=not is_loopback(address.host),
        )

    def close(self) -> None:
        self._http.close()

    def new_session(self, profile: str | None) -> str:
        return str(self._json("POST", "/sessions", {"profile": profile} if profile else {})["id"])

    def session(self, session_id: str) -> str:
        return str(self._json("GET", f"/sessions/{quote(session_id, safe='')}")["id"])

    def cancel(self, session_id: str, turn_id: str) -> dict[str, Any]:
        return self._json("POST", f"/sessions/{session_id}/turns/{turn_id}/cancel")

    def turn(self, session_id: str, text: str) -> Iterator[tuple[str, Any]]:
        """Each event's name and data."""
        with self._send("POST", f"/sessions/{session_id}/turns", {"input": text, "stream": True}) as response:
            for name, data in _events(response.iter_bytes()):
                yield name, data
                if name == "turn.finished":
                    return
        raise StartupError(f"The reply was cut off. Go on with --session {session_id}.")

    def _json(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        with self._send(method, path, body) as response:
            found = _object(response)
        if "id" not in found:
            raise self._stranger(response)
        return found

    @contextmanager
    def _send(self, method: str, path: str, body: object) -> Iterator[httpx.Response]:
        # Escaped to ASCII, since a terminal's undecodable bytes arrive as lone surrogates.
        content = None if body is None else json.dumps(body)
        headers = {} if body is None else {"content-type": "application/json"}
        try:
            with self._http.stream(method, path, content=content, headers=headers) as response:
                if not response.is_success:
                    problem = _object(response)
                    if not {"code", "detail"} <= problem.keys():
                        raise self._stranger(response)
                    raise Problem(response.status_code, problem["code"], problem["detail"])
                yield response
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise StartupError(
                f"No answer from {self._place}: {cause}. Is `warmprefix serve` running?"
            ) from None

    def _stranger(self, response: httpx.Response) -> StartupError:
        return StartupError(f"{self._place} answered {response.status_code}, but not as warmprefix does.")


def _object(response: httpx.Response) -> dict[str, Any]:
    try:
        found = json.loads(response.read())
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _events(chunks: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    """Split as bytes: as text, U+2028 inside JSON would end a line too."""
    rest, name = b"", ""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            field, _, value = line.partition(b":")
            if field == b"event":
                name = value.strip().decode()
            elif field == b"data":
                yield name, json.loads(value)

"""The client's side of one conversation, in each contender's protocol."""

import itertools
import secrets
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp
from msgspec.json import decode

from benchmarks.speed.text import INPUT_LENGTH, MODEL, REPLY_LENGTH, SYSTEM_PROMPT, prose


class BadReply(Exception):
    """A contender failed a turn, so no figure from it would mean anything."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    first_token_seconds: float
    # The system prompt, the history and the input: the least that the provider must have received.
    prompt_length: int


class Conversation(ABC):
    """Given several URLs, each request goes to the next, like a load balancer without affinity."""

    def __init__(self, http: aiohttp.ClientSession, urls: Sequence[str]) -> None:
        self.http = http
        self.urls = itertools.cycle(urls)
        self.id = uuid.uuid4().hex
        self.history: list[dict[str, str]] = []

    async def turn(self, *, stream: bool, on_first_token: Callable[[], object] = lambda: None) -> Timing:
        question = prose(INPUT_LENGTH, (self.id, len(self.history)))
        prompt_length = (
            len(SYSTEM_PROMPT) + len(self.history) // 2 * (INPUT_LENGTH + REPLY_LENGTH) + INPUT_LENGTH
        )
        path, body = await self.request(question, stream)
        started = first_token = time.perf_counter()
        async with self.http.post(next(self.urls) + path, **body) as response:
            await require_success(response)
            reply = "" if stream else self.text_of_reply(decode(await response.read()))
            if stream:
                async for name, data in events(response):
                    piece = self.text_of_event(name, data)
                    if piece and not reply:
                        first_token = time.perf_counter()
                        on_first_token()
                    reply += piece
        finished = time.perf_counter()
        if len(reply) != REPLY_LENGTH:
            raise BadReply(f"{path} did not pass on the provider's reply: {reply!r}")
        self.history += [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
        return Timing(finished - started, (first_token if stream else finished) - started, prompt_length)

    @abstractmethod
    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        """The path, and aiohttp's arguments for the body."""

    @abstractmethod
    def text_of_reply(self, reply: Any) -> str: ...

    @abstractmethod
    def text_of_event(self, name: str, data: Any) -> str: ...


class Native(Conversation):
    """warmprefix's own routes, which the bare route copies."""

    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        if not self.history:
            async with self.http.post(f"{next(self.urls)}/sessions", json={}) as response:
                await require_success(response)
                self.id = (await response.json())["id"]
        return f"/sessions/{self.id}/turns", {"json": {"input": question, "stream": stream}}

    def text_of_reply(self, reply: Any) -> str:
        return str(reply["text"])

    def text_of_event(self, name: str, data: Any) -> str:
        if name == "turn.finished" and data.get("status", "completed") != "completed":
            raise BadReply(f"the turn did not complete: {data}")
        return str(data["text"]) if name == "text.delta" else ""


class Chat(Conversation):
    """OpenAI's Chat Completions: the client resends the system prompt and the whole history."""

    model = MODEL

    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        system, user = {"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}
        body = {"model": self.model, "stream": stream, "messages": [system, *self.history, user]}
        return "/v1/chat/completions", {"json": body}

    def text_of_reply(self, reply: Any) -> str:
        return str(reply["choices"][0]["message"]["content"])

    def text_of_event(self, name: str, data: Any) -> str:
        if "error" in data:
            raise BadReply(f"the stream failed: {data}")
        return "".join(choice["delta"].get("content") or "" for choice in data["choices"])


class ProfileChat(Chat):
    """The same through warmprefix, where `model` names a profile. No session id: the history is matched."""

    model = "default"


class KeyedChat(Chat):
    """The same through LiteLLM, which does not start without a key."""

    key = f"sk-{secrets.token_hex(32)}"

    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        path, body = await super().request(question, stream)
        return path, {**body, "headers": {"authorization": f"Bearer {self.key}"}}


class Agno(Conversation):
    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        form = {"message": question, "session_id": self.id, "stream": str(stream).lower()}
        return "/agents/bench/runs", {"data": form}

    def text_of_reply(self, reply: Any) -> str:
        return str(reply["content"])

    def text_of_event(self, name: str, data: Any) -> str:
        return str(data.get("content") or "") if name == "RunContent" else ""


async def require_success(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        raise BadReply(f"{response.url.path} answered {response.status}: {(await response.text())[:500]}")


async def events(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[str, Any]]:
    """The name and JSON data of each server-sent event."""
    name, unfinished = "", b""
    async for received in response.content.iter_any():
        *lines, unfinished = (unfinished + received).split(b"\n")
        for line in lines:
            field, _, value = line.partition(b":")
            if field == b"event":
                name = value.strip().decode()
            elif field == b"data" and value.strip() != b"[DONE]":
                yield name, decode(value)

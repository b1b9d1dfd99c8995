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

from benchmarks.speed.text import (
    INPUT_LENGTH,
    MODEL,
    REPLY_LENGTH,
    RESULT_LENGTH,
    SYSTEM_PROMPT,
    TOOLS,
    prose,
    source_code,
)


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
        self.history: list[dict[str, Any]] = []
        self._length = len(SYSTEM_PROMPT)

    async def turn(self, *, stream: bool, on_first_token: Callable[[], object] = lambda: None) -> Timing:
        question = self.next_input()
        prompt_length = self._length + len(question)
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
        self.remember(question, reply)
        return Timing(finished - started, (first_token if stream else finished) - started, prompt_length)

    def next_input(self) -> str:
        return prose(INPUT_LENGTH, (self.id, len(self.history)))

    def message(self, question: str) -> dict[str, Any]:
        return {"role": "user", "content": question}

    def remember(self, question: str, reply: str) -> None:
        self.history += [self.message(question), {"role": "assistant", "content": reply}]
        self._length += len(question) + len(reply)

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


class PageChat(Conversation):
    """The AI SDK's `useChat`: a signed-in user's page resends all its messages, and always gets a stream."""

    sign: Callable[[str], str]
    """Returns a JWT for the given user."""

    def __init__(self, http: aiohttp.ClientSession, urls: Sequence[str]) -> None:
        super().__init__(http, urls)
        self._headers = {"authorization": f"Bearer {self.sign(self.id)}"}
        self._answer_ids: list[str] = []

    async def turn(self, *, stream: bool, on_first_token: Callable[[], object] = lambda: None) -> Timing:
        return await super().turn(stream=True, on_first_token=on_first_token)

    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        messages = [
            {
                "id": self._answer_ids[number // 2] if number % 2 else f"question-{number}",
                "role": message["role"],
                "parts": [{"type": "text", "text": message["content"]}],
            }
            for number, message in enumerate([*self.history, self.message(question)])
        ]
        body = {"id": self.id, "messages": messages, "trigger": "submit-message"}
        return "/ai-sdk/default", {"json": body, "headers": self._headers}

    def text_of_reply(self, reply: Any) -> str:
        raise BadReply("the AI SDK's route only streams")

    def text_of_event(self, name: str, data: Any) -> str:
        if data["type"] in ("error", "abort"):
            raise BadReply(f"the stream failed: {data}")
        if data["type"] == "start":
            self._answer_ids.append(data["messageId"])
        return str(data["delta"]) if data["type"] == "text-delta" else ""


class Chat(Conversation):
    """OpenAI's Chat Completions: the client resends the system prompt and the whole history."""

    model = MODEL
    path = "/v1/chat/completions"
    headers: dict[str, str] = {}

    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        messages = [{"role": "system", "content": SYSTEM_PROMPT}, *self.history, self.message(question)]
        body = {"model": self.model, "stream": stream, "messages": messages}
        return self.path, {"json": body, "headers": self.headers}

    def text_of_reply(self, reply: Any) -> str:
        return str(reply["choices"][0]["message"]["content"])

    def text_of_event(self, name: str, data: Any) -> str:
        if "error" in data:
            raise BadReply(f"the stream failed: {data}")
        return "".join(choice["delta"].get("content") or "" for choice in data["choices"])


class ProfileChat(Chat):
    """The same through warmprefix, where `model` names a profile. No session id: the history is matched."""

    model = "default"


class RelayedChat(Chat):
    path = "/relay/default/v1/chat/completions"


class KeyedChat(Chat):
    """The same through a gateway that wants a key."""

    key = f"sk-{secrets.token_hex(32)}"
    headers = {"authorization": f"Bearer {key}"}


class Agent(Chat):
    """It has tools, and answers each reply's call with a file's text."""

    def __init__(self, http: aiohttp.ClientSession, urls: Sequence[str], way: type[Chat]) -> None:
        super().__init__(http, urls)
        self.model, self.path, self.headers = way.model, way.path, way.headers
        self._call: dict[str, Any] = {}

    def fill(self, rounds: int) -> None:
        """Begin with so many rounds behind it."""
        for number in range(rounds):
            self._call = {
                "id": f"past_{number}",
                "type": "function",
                "function": {"name": "tool_0", "arguments": "{}"},
            }
            self.remember(self.next_input(), "")

    def next_input(self) -> str:
        return source_code(RESULT_LENGTH, (self.id, len(self.history)))

    def message(self, question: str) -> dict[str, Any]:
        if not self.history:
            return super().message(question)
        return {"role": "tool", "tool_call_id": self.history[-1]["tool_calls"][0]["id"], "content": question}

    def remember(self, question: str, reply: str) -> None:
        super().remember(question, reply)
        self.history[-1]["tool_calls"], self._call = [self._call], {}

    async def request(self, question: str, stream: bool) -> tuple[str, dict[str, Any]]:
        path, arguments = await super().request(question, stream)
        return path, arguments | {"json": arguments["json"] | {"tools": TOOLS}}

    def text_of_reply(self, reply: Any) -> str:
        [self._call] = reply["choices"][0]["message"]["tool_calls"]
        return super().text_of_reply(reply)

    def text_of_event(self, name: str, data: Any) -> str:
        text = super().text_of_event(name, data)
        for choice in data["choices"]:
            for piece in choice["delta"].get("tool_calls") or ():
                if self._call:
                    self._call["function"]["arguments"] += piece["function"]["arguments"]
                else:
                    self._call = {key: piece[key] for key in ("id", "type", "function")}
        return text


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

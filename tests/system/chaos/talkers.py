"""Clients on every way in, which send each request once and accept nothing but a whole reply."""

import asyncio
import itertools
import json
from collections import Counter

import aiohttp

KINDS = ("turn", "streamed turn", "/v1", "streamed /v1", "relayed stream")
MODEL = "claude-sonnet-5-5"
SYSTEM = "You are terse."
_TURNS_IN_A_CONVERSATION = 40
_PAUSE_SECONDS = 0.1


class Talkers:
    def __init__(self, http, url):
        self.answered = Counter()
        self.failures = []
        self.conversations = []
        """For each conversation, the texts that got a reply. A text is also its request's id."""
        self.busy = True
        self._http, self._url = http, url
        self._numbers = itertools.count(1)

    def new_text(self):
        return f"Message-{next(self._numbers)}."

    async def keep_talking(self, kind):
        while self.busy:
            texts = (self.new_text() for _ in range(_TURNS_IN_A_CONVERSATION))
            await self.converse(kind, itertools.takewhile(lambda _: self.busy, texts))

    async def converse(self, kind, texts):
        """Say these texts in a new conversation, which ends at its first failure."""
        history, said = [], []
        self.conversations.append(said)
        for text in texts:
            history.append({"role": "user", "content": text})
            try:
                reply = await self._ask(kind, history)
                assert reply == f"You said {text}", reply
            except (aiohttp.ClientError, TimeoutError, AssertionError) as failure:
                self.failures.append(f"{kind}: {failure!r}")
                return
            history.append({"role": "assistant", "content": reply})
            said.append(text)
            self.answered[kind] += 1
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _ask(self, kind, history):
        text, stream = history[-1]["content"], "stream" in kind
        if kind.endswith("turn"):
            body = {"key": history[0]["content"], "input": text, "stream": stream}
            *_, turn = await self._post("/turns", body, text)
            assert turn.get("status") == "completed", turn
            return turn["text"]
        if kind.endswith("/v1"):
            body = {"model": "default", "messages": history, "stream": stream}
            chunks = await self._post("/v1/chat/completions", body, text)
            choices = [choice for chunk in chunks for choice in chunk.get("choices", ())]
            assert choices and choices[-1]["finish_reason"] == "stop", chunks
            return "".join(
                choice["delta" if stream else "message"].get("content") or "" for choice in choices
            )
        body = {"model": MODEL, "max_tokens": 64, "system": SYSTEM, "messages": history, "stream": True}
        events = await self._post(
            "/relay/default/v1/messages", body | {"cache_control": {"type": "ephemeral"}}, text
        )
        assert events and events[-1]["type"] == "message_stop", events
        return "".join(event["delta"]["text"] for event in events if event["type"] == "content_block_delta")

    async def _post(self, path, body, request_id):
        """Return the reply's JSON, or that of each of its events."""
        headers = {"anthropic-version": "2023-06-01", "x-request-id": request_id}
        async with self._http.post(self._url + path, json=body, headers=headers) as response:
            raw = await response.text()
        assert response.status == 200, f"{response.status} {raw}"
        if not body["stream"]:
            return [json.loads(raw)]
        return [json.loads(line[len("data: ") :]) for line in raw.split("\n") if line.startswith("data: {")]

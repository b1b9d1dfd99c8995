"""Clients that retry as the docs tell them to, and remember every turn that was acknowledged."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter
from dataclasses import dataclass

import aiohttp

from tests.system.chaos.provider import CLIENT_TOOL, SERVER_TOOL

PATIENCE_SECONDS = 180
WORTH_RETRYING = {429, 502, 503, 504}
_BROKEN = (aiohttp.ClientError, TimeoutError)


@dataclass(frozen=True)
class Acknowledged:
    session_id: str
    text: str
    turn_id: str
    reply: str | None
    """None if the turn failed in a tool round, and said that it had committed."""


class Clients:
    def __init__(self, http, urls, plan, seed):
        self.sessions = []
        self.acknowledged = []
        self.setbacks = Counter()
        """Attempts that had to be repeated, by error code."""
        self.warmings = Counter()
        """Requests to warm, by what came of them."""
        self.started = 0
        self.allowed = 0
        """Turns wait here, so that the faults are spread over the run on a machine of any speed."""
        self._http = http
        self._urls = urls
        self._plan = plan
        self._random = random.Random(seed)
        self._numbers = itertools.count(1)

    async def converse(self):
        """Hold one conversation after another. One turn in ten has a second sent on its heels.

        Some turns have the server or the client run a tool, and a few are followed by a compaction. The first
        and one in ten follow a warming, and one in ten races one.
        """
        while self.busy:
            session_id, turns = await self.new_session(), 0
            while turns < self._plan.turns_per_session:
                while self.allowed <= self.started < self._plan.turns:
                    await asyncio.sleep(0.05)
                count = min(2 if self._random.random() < 0.1 else 1, self._plan.turns - self.started)
                if count == 0:
                    return
                self.started += count
                turns += count
                wishes = ["", "", "", SERVER_TOOL, CLIENT_TOOL if count == 1 else ""]
                chance = self._random.random()
                if turns == count or chance < 0.1:
                    await self.warm(session_id)
                requests = [self.warm(session_id)] if chance > 0.9 else []
                for _ in range(count):
                    requests.append(self.say(session_id, self.new_text(), self._random.choice(wishes)))
                await asyncio.gather(*requests)
                if self._random.random() < 0.03:
                    await self.call("POST", f"/sessions/{session_id}/compact")

    @property
    def busy(self):
        return self.started < self._plan.turns

    def new_text(self):
        return f"Message {next(self._numbers)}."

    async def new_session(self):
        self.sessions.append((await self.call("POST", "/sessions", {"tools": [{"name": "ask"}]}))["id"])
        return self.sessions[-1]

    async def say(self, session_id, text, wish="", *, url=None, stream=None):
        stream = self._random.random() < 0.4 if stream is None else stream
        turn = await self._turn(session_id, text, {"input": f"{text} {wish}".strip(), "stream": stream}, url)
        if turn["status"] == "requires_action":
            answer = text.replace("Message", "Answer")
            results = [{"id": call["id"], "content": answer} for call in turn["tool_calls"]]
            await self._turn(session_id, answer, {"tool_results": results, "stream": stream}, url)

    async def warm(self, session_id, url=None):
        """Ask once, as a page does."""
        address = f"{url or self._random.choice(self._urls)}/sessions/{session_id}/warm"
        status, answer = await self._try("POST", address, None, None)
        assert status == 200 or status in WORTH_RETRYING, f"a warming gave {status}: {answer}"
        self.warmings[answer.get("code") or answer["reason"] or "warmed"] += 1

    async def _turn(self, session_id, text, body, url):
        headers = {"Idempotency-Key": text.replace(" ", "-")}
        turn = await self.call("POST", f"/sessions/{session_id}/turns", body, headers=headers, url=url)
        if turn.get("committed"):
            self.acknowledged.append(Acknowledged(session_id, text, turn["turn_id"], None))
        else:
            assert turn["status"] in ("completed", "requires_action"), turn
            self.acknowledged.append(Acknowledged(session_id, text, turn["id"], turn["text"]))
        return turn

    async def is_ready(self, url):
        return (await self._attempt("GET", f"{url}/readyz", None, None))[0] == 200

    async def call(self, method, path, body=None, *, headers=None, url=None, refusals=()):
        """`refusals` are the codes of errors that count as an answer."""
        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.02
        while True:
            address = (url or self._random.choice(self._urls)) + path
            status, answer = await self._try(method, address, body, headers)
            if status < 300 or answer.get("committed") or answer["code"] in ("nothing_to_compact", *refusals):
                return answer
            assert status in WORTH_RETRYING, f"{method} {path} gave {status}: {answer}"
            assert time.monotonic() < deadline, f"{method} {path} is stuck: {answer}"
            self.setbacks[answer["code"]] += 1
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.5)

    async def _try(self, *request):
        try:
            return await self._attempt(*request)
        except aiohttp.ClientConnectorError:
            return 503, {"code": "replica down"}
        except _BROKEN:
            return 503, {"code": "no answer"}

    async def _attempt(self, method, address, body, headers):
        async with self._http.request(method, address, json=body, headers=headers) as response:
            raw = await response.text()
        if response.content_type != "text/event-stream":
            return response.status, json.loads(raw)
        events = _events(raw)
        name, turn = events[-1]
        assert name == "turn.finished", raw
        if turn["status"] == "failed":
            return turn["error"]["status"], turn["error"] | {
                "committed": bool(turn["cache"]),
                "turn_id": turn["id"],
            }
        assert "".join(data["text"] for name, data in events if name == "text.delta") == turn["text"], raw
        return 200, turn


def _events(raw):
    blocks = (dict(line.partition(": ")[::2] for line in block.split("\n")) for block in raw.split("\n\n"))
    return [(block["event"], json.loads(block["data"])) for block in blocks if "event" in block]

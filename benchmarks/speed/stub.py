"""A Chat Completions provider that costs next to nothing: it parses no request and computes no reply.

A stream is one write for each chunk. `POST /hold` stops streams after their first chunk until
`POST /release`, and `POST /pace?seconds=` spaces their chunks. `POST /received` reports and resets what the
stub was sent. A request with tools also gets a tool call.
"""

import argparse
import asyncio
import itertools
import re
from collections import Counter
from typing import Any

import msgspec
import uvloop
from aiohttp import web

from benchmarks.speed.text import MODEL, REPLY_CHUNKS, REPLY_LENGTH, prose

WANTS_STREAM = re.compile(rb'"stream":\s*true')
BYTES_PER_TOKEN = 4
UNCACHED_TOKENS = 64


def completion(kind: str, identifier: str, **fields: Any) -> bytes:
    return msgspec.json.encode(
        {"id": identifier, "object": kind, "created": 1_700_000_000, "model": MODEL, **fields}
    )


def event(identifier: str, **fields: Any) -> bytes:
    return b"data: " + completion("chat.completion.chunk", identifier, **fields) + b"\n\n"


def usage_for(body: bytes) -> dict[str, Any]:
    prompt = len(body) // BYTES_PER_TOKEN
    return {
        "prompt_tokens": prompt,
        "completion_tokens": REPLY_CHUNKS,
        "total_tokens": prompt + REPLY_CHUNKS,
        "prompt_tokens_details": {"cached_tokens": max(0, prompt - UNCACHED_TOKENS)},
    }


class Reply:
    def __init__(self, number: int) -> None:
        self.id = f"chatcmpl-{number}"
        self.text = prose(REPLY_LENGTH, self.id)
        step = REPLY_LENGTH // REPLY_CHUNKS
        deltas = [{"content": self.text[at : at + step]} for at in range(0, REPLY_LENGTH, step)]
        deltas[0]["role"] = "assistant"
        self.chunks = [
            event(self.id, choices=[{"index": 0, "delta": d, "finish_reason": None}]) for d in deltas
        ]

    def whole(self, usage: dict[str, Any], calls: list[dict[str, Any]]) -> bytes:
        message = {"role": "assistant", "content": self.text} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return completion("chat.completion", self.id, choices=[choice], usage=usage)

    def ending(self, usage: dict[str, Any], calls: list[dict[str, Any]]) -> bytes:
        delta = {"tool_calls": [{"index": 0, **call} for call in calls]} if calls else {}
        choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
        return (
            event(self.id, choices=[choice]) + event(self.id, choices=[], usage=usage) + b"data: [DONE]\n\n"
        )


class Stub:
    def __init__(self) -> None:
        self._chunk_pause = 0.0
        self._calls = itertools.count()
        self._replies = itertools.cycle([Reply(number) for number in range(101)])
        self._received: Counter[str] = Counter()
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def complete(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        self._received.update(requests=1, bytes=len(body))
        reply, usage = next(self._replies), usage_for(body)
        function = {"name": "tool_0", "arguments": '{"path": "src/main.py"}'}
        calls = [{"id": f"call_{next(self._calls)}", "type": "function", "function": function}] * (
            b'"tools"' in body
        )
        if not WANTS_STREAM.search(body):
            return web.Response(body=reply.whole(usage, calls), content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for chunk in reply.chunks:
            await response.write(chunk)
            await self._flowing.wait()
            await asyncio.sleep(self._chunk_pause)
        await response.write_eof(reply.ending(usage, calls))
        return response

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})

    async def hold(self, _: web.Request) -> web.Response:
        self._flowing.clear()
        return web.json_response({})

    async def release(self, _: web.Request) -> web.Response:
        self._flowing.set()
        return web.json_response({})

    async def pace(self, request: web.Request) -> web.Response:
        self._chunk_pause = float(request.query["seconds"])
        return web.json_response({})

    async def received(self, _: web.Request) -> web.Response:
        return web.json_response({name: self._received.pop(name, 0) for name in ("requests", "bytes")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()

    stub = Stub()
    app = web.Application(client_max_size=64 * 2**20)
    app.router.add_post("/v1/chat/completions", stub.complete)
    app.router.add_get("/v1/models", stub.models)
    app.router.add_post("/hold", stub.hold)
    app.router.add_post("/release", stub.release)
    app.router.add_post("/pace", stub.pace)
    app.router.add_post("/received", stub.received)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=arguments.port, backlog=2048, access_log=None, loop=loop)


if __name__ == "__main__":
    main()

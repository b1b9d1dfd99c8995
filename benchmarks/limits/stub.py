"""A provider that takes a body of any size in each of the three formats, and answers "OK" at once.

A short request that says "Call N tools." gets that many calls of the tool `look`.
"""

import argparse
import re

from aiohttp import web

_WANTED_CALLS = re.compile(rb"Call (\d+) tools\.")
_SMALL = 20_000


async def answer(request: web.Request) -> web.Response:
    start = b""
    async for chunk in request.content.iter_any():
        start += chunk[: max(_SMALL - len(start), 0)]
    if request.path.endswith("/messages"):
        content = [{"type": "text", "text": "OK"}]
        reply = {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn"}
        return web.json_response({"id": "msg_1", "usage": {"input_tokens": 9, "output_tokens": 1}, **reply})
    if request.path.endswith("/responses"):
        reply = {"object": "response", "status": "completed", "output": []}
        return web.json_response({"id": "resp_1", "usage": {"input_tokens": 9, "output_tokens": 1}, **reply})
    wanted = _WANTED_CALLS.search(start) if len(start) < _SMALL else None
    function = {"name": "look", "arguments": "{}"}
    calls = [
        {"id": f"call_{number}", "type": "function", "function": function}
        for number in range(int(wanted[1]) if wanted else 0)
    ]
    message = {"role": "assistant", "content": "OK"} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
    return web.json_response({"id": "c", "object": "chat.completion", "choices": [choice], "usage": usage})


async def ready(_: web.Request) -> web.Response:
    return web.Response()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    app = web.Application()
    app.router.add_post("/{path:.*}", answer)
    app.router.add_get("/ready", ready)
    web.run_app(app, host="127.0.0.1", port=parser.parse_args().port, access_log=None)


if __name__ == "__main__":
    main()

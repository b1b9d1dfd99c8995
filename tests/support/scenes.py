"""What the tests of tools and long conversations share."""

import asyncio
import threading

from app.simulator import Call, Reply
from app.values.messages import Tool
from tests.support.world import ok

SUMMARY = "The user and I went through the earlier items."
THINKING = 'extra = { thinking = { type = "adaptive" } }'


def client_tool(name, **properties):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"name": name, "description": f"The {name} tool.", "parameters": schema}


WEATHER = client_tool("weather", city="string")


def calling(*names):
    return Reply(calls=[Call(name) for name in names])


def results(turn, content="Done."):
    return [{"id": call["id"], "content": content} for call in turn["tool_calls"]]


def window(world, tokens, *, kind="anthropic", provider="", **profile):
    """Give the profile and the provider the same small window. The system prompt takes about 1,800 tokens."""
    limits = f"context_window = {tokens}\nmax_output_tokens = 200\n{provider}"
    world.profile(kind=kind, provider=limits, **profile)
    world.sim.context_window = tokens
    answer_briefly(world)


def answer_briefly(world):
    world.sim.responder = lambda request: Reply(SUMMARY if request.purpose == "compaction" else "Noted.")


def filler(label, tokens):
    return f"{label} " + "word " * (tokens * 4 // 5)


def talk(world, session, turns=4, tokens=150):
    return [world.turn(session, filler(f"Item {number}.", tokens)) for number in range(turns)]


def post(world, session, action, status=200, **body):
    return ok(world.http.post(f"/sessions/{session}/{action}", json=body or None), status)


def summary_requests(world):
    return [request for request in world.sim.requests if request.purpose == "compaction"]


def tool_lines(world, session):
    return [message for message in world.messages(session) if message["role"] == "tool"]


class Workshop:
    """Server tools inside the service's process, for tests that need no MCP server of their own."""

    parallel = True

    def __init__(self, world):
        self.names = ["echo", "slow"]
        self.ran = []
        self.released = threading.Event()
        world.services.toolsets.always_on["workshop"] = self

    async def tools(self, conversation, wait):
        return tuple(Tool(name, "A tool.", {"type": "object", "properties": {}}) for name in self.names)

    async def call(self, use):
        self.ran.append(use.name)
        while use.name == "slow" and not self.released.is_set():
            await asyncio.sleep(0.005)
        return use.arguments.get("text", f"{use.name} ran.") * use.arguments.get("times", 1), False

"""The simulator on a socket, failing a share of its requests in every way that a provider does."""

import asyncio
import itertools
import random
import re
import socket
import threading
from collections import Counter
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace

import uvicorn

from app.simulator import Call, Fault, Reply, Simulator

TIMEOUT_SECONDS = 2
SERVER_TOOL, CLIENT_TOOL = "Use the server's tool.", "Use my tool."
_SLOW_SHARE = 0.3
"""Of the replies to orders, so that some are stopped half-way."""
FAULTS = {
    "429": Fault(429, headers={"retry-after": "0"}),
    "500": Fault(500),
    "cut": Fault(cut=True),
    "error after 200": Fault(500, in_stream=True),
    "stall": Fault(cut=True, stall=10 * TIMEOUT_SECONDS),
}


def mentioned(request):
    """The numbers of the user's messages that the model can know of, in full or from a summary."""
    found = re.findall(r"Message (\d+)\.|Covered: ([\d ]+)", request.body.decode())
    return {int(number) for whole, listed in found for number in (whole or listed).split()}


def _answer(request, text):
    if request.purpose == "compaction":
        return Reply(f"Covered: {' '.join(map(str, sorted(mentioned(request))))}.")
    if request.purpose == "warm":
        return Reply(".")
    served = [name for name in request.tool_names if name.endswith("echo")]
    if orders := re.findall(r"Order (\d+)\.", request.body.decode()):
        # Like a real model, it pays again if the history does not show that it has.
        paying = f'"order {orders[-1]}"'
        unpaid = served and paying.encode() not in request.body
        return Reply(text, chunks=2, calls=[Call(served[0], f'{{"text": {paying}}}')] if unpaid else [])
    if SERVER_TOOL in request.last_text and served:
        number = text.removeprefix("Reply ")
        return Reply(text, calls=[Call(served[0], f'{{"text": "{which} call {number}"}}') for which in "AB"])
    return Reply(text, calls=[Call("ask")] if CLIENT_TOOL in request.last_text else [])


class Provider:
    def __init__(self, fault_share, seed):
        self.simulator = Simulator()
        self.simulator.min_tokens = 0
        self.simulator.responder = self._respond
        self.faults = Counter()
        self.gates = {}
        """For a user's text, the event that holds back the first reply to it."""
        self.warmings = {}
        """For a session, the event that holds back its next warming, and one that says that it has come."""
        self._share = fault_share
        self._random = random.Random(seed)
        self._kinds = itertools.cycle(FAULTS)

    @asynccontextmanager
    async def serving(self):
        config = uvicorn.Config(
            self.simulator.app,
            log_level="critical",
            lifespan="off",
            timeout_keep_alive=120,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        server.capture_signals = nullcontext
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            task = asyncio.create_task(server.serve([listener]))
            try:
                yield self
            finally:
                server.should_exit = True
                await task

    def _respond(self, request):
        """No two replies have the same text, so a transcript shows which call was committed."""
        text = f"Reply {len(self.simulator.requests)}."
        if request.purpose == "warm" and request.session_id in self.warmings:
            gate, arrived = self.warmings.pop(request.session_id)
            arrived.set()
            return Reply(".", gate=gate)
        for held in list(self.gates):
            if held.encode() in request.body:
                return Reply(text, gate=self.gates.pop(held))
        if self._random.random() < _SLOW_SHARE and b"Order " in request.body:
            gate = threading.Event()
            threading.Timer(0.3, gate.set).start()
            return replace(_answer(request, text), gate=gate)
        if self._random.random() >= self._share:
            return _answer(request, text)
        kind = next(self._kinds)
        self.faults[kind] += 1
        return FAULTS[kind]

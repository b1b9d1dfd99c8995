"""Warmings that are held at the provider until a fault strikes, and the turns that follow them."""

import asyncio
import statistics
import threading
import time
from collections import Counter
from contextlib import asynccontextmanager


class Warmings:
    def __init__(self, clients, provider):
        self.hit = Counter()
        """How many were in mid-call, by the fault that struck."""
        self._waits = []
        self._clients = clients
        self._provider = provider
        self._turns = []
        self._next = asyncio.create_task(self._session_with_a_break_due())

    @asynccontextmanager
    async def held(self, fault, replica):
        """Keep a warming at the provider while the block starts a fault. Then send the next turn."""
        session_id, gate, arrived = await self._next, threading.Event(), asyncio.Event()
        self._provider.warmings[session_id] = gate, arrived
        warming = asyncio.create_task(self._clients.warm(session_id, replica.url))
        warming.add_done_callback(lambda _: arrived.set())
        try:
            await arrived.wait()
            in_mid_call = not warming.done()
            yield
        finally:
            self._provider.warmings.pop(session_id, None)
            gate.set()
        self.hit[fault] += in_mid_call
        self._turns.append(asyncio.create_task(self._follow(session_id, warming, in_mid_call)))
        self._next = asyncio.create_task(self._session_with_a_break_due())

    async def finish(self):
        await asyncio.gather(self._next, *self._turns)

    @property
    def figures(self):
        waits = self._waits or [0]
        return {
            "requests to warm": dict(self._clients.warmings),
            "warmings hit in mid-call": dict(self.hit),
            "turns answered after them": len(self._waits),
            "their seconds from the fault, median and most": (
                f"{statistics.median(waits):.1f}, {max(waits):.1f}"
            ),
        }

    async def _session_with_a_break_due(self):
        clients = self._clients
        session_id = await clients.new_session()
        await clients.say(session_id, clients.new_text())
        change = {"instructions": "Be kind.", "mode": "next_turn"}
        await clients.call("PATCH", f"/sessions/{session_id}", change)
        return session_id

    async def _follow(self, session_id, warming, in_mid_call):
        """The time includes the outage itself, and the client's retries."""
        began = time.monotonic()
        await self._clients.say(session_id, self._clients.new_text())
        if in_mid_call:
            self._waits.append(time.monotonic() - began)
        await warming

"""What happens to the service, its database and its profile while the clients talk."""

import asyncio
import itertools
import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, closing

from tests.support.postgres import Postgres
from tests.system.chaos.clients import PATIENCE_SECONDS
from tests.system.chaos.warmings import Warmings


async def until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.005)


class Faults:
    def __init__(self, plan, seed, *, replicas, clients, provider, storage):
        """`storage` is the PostgreSQL server, or SQLite's disk."""
        self.done = Counter()
        self.warmings = Warmings(clients, provider)
        self._plan = plan
        self._random = random.Random(seed)
        self._replicas = replicas
        self._clients = clients
        self._provider = provider
        self._storage = storage

    async def inflict(self, names):
        """Each fault strikes in the middle of its own stretch of turns."""
        clients, stretch = self._clients, self._plan.turns / len(names)
        for number, name in enumerate(names):
            clients.allowed = max(clients.allowed, (number + 1) * stretch)
            await until(lambda at=(number + 0.5) * stretch: clients.started >= at, "more turns")
            await asyncio.sleep(self._random.uniform(0, 0.02))
            await getattr(self, name)()
            self.done[name] += 1
        clients.allowed = self._plan.turns
        await self.warmings.finish()

    async def kill(self):
        victim = self._random.choice(self._replicas)
        async with self.warmings.held("kill", victim):
            victim.kill()
        await asyncio.to_thread(victim.start)

    async def pause(self):
        """Freeze a replica past its lease while a reply is on its way, and retry that turn elsewhere."""
        clients, gate = self._clients, threading.Event()
        victim, *others = self._random.sample(self._replicas, len(self._replicas))
        session_id, text = await clients.new_session(), clients.new_text()
        self._provider.gates[text] = gate
        first = asyncio.create_task(clients.say(session_id, text, url=victim.url, stream=False))
        await until(lambda: text not in self._provider.gates, "the turn to reach the provider")
        victim.pause()
        try:
            gate.set()
            await asyncio.sleep(2 * self._plan.lease_seconds)
            for other in others:
                await clients.say(session_id, text, url=other.url, stream=False)
        finally:
            victim.resume()
        await first

    async def restart_database(self):
        """An immediate stop, so the server comes back through crash recovery."""
        async with self.warmings.held("outage", self._replicas[0]):
            await asyncio.to_thread(self._storage.stop, crash=True)
        refused = await self._refused_write()
        await asyncio.to_thread(self._storage.start)
        await refused

    async def fill_disk(self):
        with self._storage.full(self._replicas[0].pid):
            refused = await self._refused_write()
            await asyncio.sleep(2 * self._plan.lease_seconds)
        await refused

    async def silence_database(self):
        """Nothing answers for longer than a lease. Every replica must say so, and then recover by itself."""
        async with AsyncExitStack() as silence:
            async with self.warmings.held("outage", self._replicas[0]):
                await silence.enter_async_context(self._silent())
            refused = await self._refused_write()
            ready = await asyncio.gather(*(self._clients.is_ready(replica.url) for replica in self._replicas))
            assert not any(ready), "a replica said that it was ready while its database was silent"
        await refused
        for replica in self._replicas:
            await self._clients.call("GET", "/readyz", url=replica.url)

    @asynccontextmanager
    async def _silent(self):
        """PostgreSQL's processes are frozen. On SQLite, another process keeps the lock that writes need."""
        if isinstance(self._storage, Postgres):
            with self._storage.paused():
                yield
        else:
            file = self._storage.folder / "warmprefix.db"
            with closing(sqlite3.connect(file, timeout=PATIENCE_SECONDS, check_same_thread=False)) as other:
                await asyncio.to_thread(other.execute, "BEGIN IMMEDIATE")
                yield

    async def _refused_write(self):
        """Write until it fails, since SQLite first reuses the room in its log. Returns the retrying task."""
        setbacks, clients = self._clients.setbacks, self._clients
        before = setbacks["store_unavailable"]

        async def keep_writing():
            while setbacks["store_unavailable"] == before:
                await clients.new_session()

        writing = asyncio.create_task(keep_writing())
        await until(lambda: setbacks["store_unavailable"] > before, "a write to fail")
        return writing

    async def keep_refreshing(self, soul):
        plan, draft = self._plan, soul.parents[2] / "SOUL.draft"
        modes = itertools.cycle(["next_turn", "when_cold", "next_turn", "append"])
        for at in range(plan.turns_between_refreshes, plan.turns, plan.turns_between_refreshes):
            await until(lambda at=at: self._clients.started >= at, "more turns")
            draft.write_text(f"You are terse.\nThis is edition {at}.\n")
            draft.replace(soul)
            await self._clients.call("POST", "/refresh", {"mode": next(modes)})
            self.done["refresh"] += 1

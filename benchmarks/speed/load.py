"""Drives turns through a deployment and measures them."""

import asyncio
import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.speed.contenders import Deployment
from benchmarks.speed.conversations import BadReply, Conversation, Timing, require_success
from benchmarks.speed.processes import Server, cpu_seconds
from benchmarks.speed.results import Results


@dataclass(frozen=True)
class Batch:
    timings: list[Timing]
    seconds: float
    cpu_seconds: float

    @property
    def cpu_ms_per_turn(self) -> float:
        return 1000 * self.cpu_seconds / len(self.timings)

    @property
    def turns_per_second(self) -> float:
        return len(self.timings) / self.seconds

    def latency_ms(self, percent: int) -> float:
        return 1000 * percentile([timing.seconds for timing in self.timings], percent)

    def first_token_ms(self) -> float:
        return 1000 * percentile([timing.first_token_seconds for timing in self.timings], 50)


@dataclass(frozen=True)
class Bench:
    """What every scenario works with."""

    http: aiohttp.ClientSession
    stub: Server
    scratch: Path
    results: Results
    contenders: Sequence[str]
    rounds: int
    scale: float

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.scale))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def conversations(self, deployment: Deployment, count: int) -> list[Conversation]:
        return [deployment.protocol(self.http, deployment.urls) for _ in range(count)]

    async def call(self, method: str, url: str) -> Any:
        async with self.http.request(method, url) as response:
            await require_success(response)
            return await response.json()

    async def run(
        self,
        deployment: Deployment,
        conversations: Sequence[Conversation],
        turns: int,
        *,
        stream: bool = False,
        at_once: int = 1,
    ) -> Batch:
        """Add `turns` turns to each conversation, with `at_once` conversations under way at any time."""
        timings: list[Timing] = []
        waiting = iter(conversations)

        async def talk() -> None:
            for conversation in waiting:
                for _ in range(turns):
                    timings.append(await conversation.turn(stream=stream))

        await self.call("POST", f"{self.stub.url}/received")
        pids = [*deployment.pids, *deployment.database_pids]
        cpu_before, started = cpu_seconds(pids), time.perf_counter()
        await asyncio.gather(*(talk() for _ in range(at_once)))
        seconds = time.perf_counter() - started
        batch = Batch(timings, seconds, cpu_seconds(pids) - cpu_before)
        await self._require_whole_prompts(timings)
        return batch

    async def warm_up(self, deployment: Deployment) -> None:
        """Lazy imports, first connections and first statements are not what a turn costs."""
        for stream, turns in ((False, 3), (True, 1)):
            await self.run(deployment, self.conversations(deployment, 8), turns, stream=stream, at_once=8)

    async def _require_whole_prompts(self, timings: list[Timing]) -> None:
        """A contender that trims history or skips the provider would look faster than it is."""
        received = await self.call("POST", f"{self.stub.url}/received")
        owed = sum(timing.prompt_length for timing in timings)
        if received["requests"] != len(timings) or received["bytes"] < owed:
            raise BadReply(
                f"the provider was owed {len(timings)} requests of {owed} bytes, and got {received}"
            )


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]

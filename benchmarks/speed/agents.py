"""A coding agent's traffic, long bodies and slow streams, through the ways in that resend a history."""

import itertools
import sys

from benchmarks.speed.contenders import CONTENDERS, Deployment, relay
from benchmarks.speed.conversations import Agent, Chat
from benchmarks.speed.load import Bench
from benchmarks.speed.processes import peak_megabytes
from benchmarks.speed.text import RESULT_LENGTH

ROUNDS = 120
AT_ONCE = 2
CHUNK_PAUSE = 0.005


def _in_turns(bench: Bench, *wanted: str) -> list[str]:
    """The chosen contenders among these, once for each round. Every other round is reversed."""
    names = [name for name in wanted if name in bench.contenders]
    return [name for number in range(bench.rounds) for name in (names[::-1] if number % 2 else names)]


def _agents(bench: Bench, deployment: Deployment, count: int) -> list[Agent]:
    assert issubclass(deployment.protocol, Chat)
    return [Agent(bench.http, deployment.urls, deployment.protocol) for _ in range(count)]


async def agent(bench: Bench) -> None:
    """CPU for a request, whole and streamed, and the time that is added before its first token."""
    direct, rounds = Deployment([bench.stub], Chat), bench.scaled(ROUNDS)
    for name in _in_turns(bench, "smg", "warmprefix-relay", "warmprefix-v1", "litellm"):
        print(f"Agent: {name}", file=sys.stderr)
        with CONTENDERS[name].deploy(bench.new_folder(), bench.stub) as deployment:
            for prefix, stream in (("", False), ("streamed_", True)):
                await bench.run(deployment, _agents(bench, deployment, AT_ONCE), 5, stream=stream)
                agents = _agents(bench, deployment, AT_ONCE)
                batch = await bench.run(deployment, agents, rounds, stream=stream, at_once=AT_ONCE)
                bench.results.add(name, **{f"agent_{prefix}cpu_ms": batch.cpu_ms_per_turn})
            there, here = [
                await bench.run(d, _agents(bench, d, 1), rounds, stream=True) for d in (direct, deployment)
            ]
            bench.results.add(name, agent_first_token_ms=here.first_token_ms() - there.first_token_ms())


async def paced(bench: Bench) -> None:
    """CPU for a turn whose 200 chunks come 5 ms apart, as a real provider's do."""
    for name in _in_turns(bench, "bare", "warmprefix", "warmprefix-ai-sdk", "warmprefix-relay"):
        with CONTENDERS[name].deploy(bench.new_folder(), bench.stub) as deployment:
            await bench.warm_up(deployment)
            await bench.call("POST", f"{bench.stub.url}/pace?seconds={CHUNK_PAUSE}")
            batch = await bench.run(
                deployment, bench.conversations(deployment, 8), bench.scaled(3), stream=True, at_once=8
            )
            await bench.call("POST", f"{bench.stub.url}/pace?seconds=0")
            bench.results.add(name, paced_cpu_ms=batch.cpu_ms_per_turn)


async def bodies(bench: Bench) -> None:
    """The relay's CPU for a request of 0.6 MB and of 6 MB, and what it adds to the most memory held."""
    for _, (name, size) in itertools.product(range(bench.rounds), (("small", 600_000), ("large", 6_000_000))):
        with relay(bench.new_folder(), bench.stub) as service:
            await bench.run(service, _agents(bench, service, 1), 5)
            before, [long] = peak_megabytes(service.pids), _agents(bench, service, 1)
            long.fill(bench.scaled(size // RESULT_LENGTH))
            await bench.run(service, [long], 1)  # the first sight of a history reads all of it
            batch = await bench.run(service, [long], 10)
            megabytes = batch.timings[-1].prompt_length / 1e6
            held = (peak_megabytes(service.pids) - before) / megabytes
            bench.results.add("bodies", **{f"{name}_cpu_ms": batch.cpu_ms_per_turn, f"{name}_memory": held})

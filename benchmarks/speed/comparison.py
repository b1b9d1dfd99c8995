"""The same conversations through every contender, one at a time, in interleaved rounds."""

import sys

from benchmarks.speed.contenders import CONTENDERS, Deployment
from benchmarks.speed.conversations import Chat
from benchmarks.speed.load import Batch, Bench
from benchmarks.speed.processes import peak_megabytes

SESSIONS = 8
TURNS = 40
STREAMED_TURNS = 5


async def compare(bench: Bench) -> None:
    names = [name for name in bench.contenders if not CONTENDERS[name].only_streams]
    direct = Deployment([bench.stub], Chat)
    await bench.warm_up(direct)
    for number in range(bench.rounds):
        baseline = await unloaded(bench, direct)
        for name in names:
            print(f"Round {number + 1}: {name}", file=sys.stderr)
            with CONTENDERS[name].deploy(bench.new_folder(), bench.stub) as deployment:
                await bench.warm_up(deployment)
                await measure_cost(bench, name, deployment)
                await measure_delay(bench, name, deployment, *baseline)
                bench.results.add(
                    name,
                    memory_mb=peak_megabytes(deployment.pids),
                    start_seconds=deployment.servers[0].start_seconds,
                )
        # A drift in the machine's speed must not always favour the same contender.
        names.reverse()


async def measure_cost(bench: Bench, name: str, deployment: Deployment) -> None:
    for prefix, turns, stream in (("", TURNS, False), ("streamed_", STREAMED_TURNS, True)):
        conversations = bench.conversations(deployment, SESSIONS)
        batch = await bench.run(
            deployment, conversations, bench.scaled(turns), stream=stream, at_once=SESSIONS
        )
        measures = {"cpu_ms": batch.cpu_ms_per_turn, "turns_per_second": batch.turns_per_second}
        bench.results.add(name, **{prefix + measure: value for measure, value in measures.items()})


async def measure_delay(
    bench: Bench, name: str, deployment: Deployment, direct: Batch, direct_streamed: Batch
) -> None:
    whole, streamed = await unloaded(bench, deployment)
    bench.results.add(
        name,
        added_p50_ms=whole.latency_ms(50) - direct.latency_ms(50),
        added_p99_ms=whole.latency_ms(99) - direct.latency_ms(99),
        added_first_token_ms=streamed.first_token_ms() - direct_streamed.first_token_ms(),
    )


async def unloaded(bench: Bench, deployment: Deployment) -> tuple[Batch, Batch]:
    """One turn at a time, whole and streamed: at saturation, latency would only measure the queue."""
    whole = await bench.run(deployment, bench.conversations(deployment, 4), bench.scaled(25))
    streamed = await bench.run(deployment, bench.conversations(deployment, 1), bench.scaled(9), stream=True)
    return whole, streamed

"""Measure warmprefix's speed. Run it on an idle machine, and trust only ratios within one run."""

import argparse
import dataclasses
import json
import os
import platform
import resource
import sys
import tempfile
from pathlib import Path

import aiohttp
import msgspec
import uvloop

from benchmarks.speed import agents, comparison, growth, plot, report, stored_bytes
from benchmarks.speed.contenders import CONTENDERS, PEER_NAMES, PEERS, install_peer
from benchmarks.speed.load import Bench
from benchmarks.speed.processes import ROOT, serve
from benchmarks.speed.results import Results

SCENARIOS = {
    "compare": comparison.compare,
    "agent": agents.agent,
    "paced": agents.paced,
    "bodies": agents.bodies,
    "history": growth.history,
    "size": growth.size,
    "streams": growth.streams,
    "sessions": growth.stored_sessions,
    "storage": stored_bytes.storage,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--rounds", type=int, default=3, help="each figure is the median of this many (default: 3)")
    add("--scale", type=float, default=1, help="shrink the workloads, to try the harness (default: 1)")
    add("--output", type=Path, default=ROOT / "build/speed", help="a folder (default: build/speed)")
    return parser.parse_args()


async def measure(arguments: argparse.Namespace, results: Results, scratch: Path) -> None:
    command = [sys.executable, "-m", "benchmarks.speed.stub"]
    with serve(command, ready="/v1/models", folder=scratch) as stub:
        async with aiohttp.ClientSession(
            # Idle connections are dropped before uvicorn's five seconds, or a turn could race its close.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(total=180),
            json_serialize=lambda value: msgspec.json.encode(value).decode(),
        ) as http:
            bench = Bench(
                http, stub, scratch, results, arguments.contenders, arguments.rounds, arguments.scale
            )
            for name in arguments.scenarios:
                print(f"Scenario: {name}", file=sys.stderr)
                await SCENARIOS[name](bench)


def pinned_version(peer: str) -> str:
    pins = (line.partition("==") for line in (PEERS / f"{peer}.txt").read_text().splitlines())
    return next(version for name, _, version in pins if name == peer)


def write(results: Results, folder: Path) -> None:
    (folder / "results.json").write_text(json.dumps(dataclasses.asdict(results), indent=2) + "\n")
    (folder / "results.md").write_text(report.markdown(results))
    (folder / "results.svg").write_text(plot.svg(results))
    print(report.markdown(results))
    print(f"Wrote results.json, results.md and results.svg in {folder}", file=sys.stderr)


def main() -> None:
    arguments = parse_arguments()
    peers = [
        name
        for name in PEER_NAMES
        if name in arguments.contenders and {"compare", "agent"} & {*arguments.scenarios}
    ]
    for peer in peers:
        install_peer(peer)
    # A thousand streams need two thousand sockets in the service, which inherits this limit.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))

    results = Results(
        {
            "python": platform.python_version(),
            "machine": platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "load at start": round(os.getloadavg()[0], 2),
            "rounds": arguments.rounds,
            "scale": arguments.scale,
            **{peer: pinned_version(peer) for peer in peers},
        }
    )
    arguments.output.mkdir(parents=True, exist_ok=True)
    try:
        # Not in the system's temporary folder, which may be in memory and make every commit free.
        with tempfile.TemporaryDirectory(dir=arguments.output.resolve()) as scratch:
            uvloop.run(measure(arguments, results, Path(scratch)))
    finally:
        write(results, arguments.output)


if __name__ == "__main__":
    main()

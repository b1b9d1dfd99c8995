"""The bytes that each database keeps for an agent on /v1, as `benchmarks.storage` measures them."""

import asyncio
import re
import subprocess
import sys

from benchmarks.speed.load import Bench
from benchmarks.speed.processes import ROOT

ROUNDS = 300
DATABASES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
HABITS = {
    "plain": "only appends",
    "regenerates": "regenerates each turn",
    "clears_old_output": "clears old tool output",
    "rewrites_its_first_message": "rewrites its first message",
}
_CELL = re.compile(r"^(\w+), times its content: ([\d.]+),", re.MULTILINE)


async def storage(bench: Bench) -> None:
    """Measure each cell once, since a size does not vary from round to round as a time does."""
    for database in DATABASES:
        options = ["--database", database, "--rounds", str(bench.scaled(ROUNDS))]
        command = [sys.executable, "-m", "benchmarks.storage", *options]
        # It exits with 1 on a miss too, so only its output tells whether it failed.
        ran = await asyncio.to_thread(subprocess.run, command, cwd=ROOT, capture_output=True, text=True)
        cells = {habit: float(figure) for habit, figure in _CELL.findall(ran.stdout)}
        if cells.keys() != HABITS.keys():
            raise RuntimeError(f"benchmarks.storage did not give every cell:\n{ran.stdout}{ran.stderr}")
        bench.results.add(f"storage-{database}", **cells)

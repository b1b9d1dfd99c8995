import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.system.chaos.plan import FULL, SHORT
from tests.system.chaos.run import run

DATABASES = ("postgresql", "sqlite")


def main():
    parser = argparse.ArgumentParser("python -m tests.system.chaos", description="Run turns through faults.")
    parser.add_argument("--short", action="store_true", help=f"{SHORT.turns} turns and not {FULL.turns}")
    parser.add_argument("--database", choices=DATABASES, help="default: both, side by side")
    parser.add_argument("--seed", type=int, default=1, help="fixes the order of faults, not their timing")
    options = parser.parse_args()

    plan, databases = SHORT if options.short else FULL, [options.database] if options.database else DATABASES
    with ProcessPoolExecutor(len(databases)) as processes:
        runs = [processes.submit(passes, plan, database, options.seed) for database in databases]
    return 0 if all(each.result() for each in runs) else 1


def passes(plan, database, seed):
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of each write to a killed replica
    folder = Path(tempfile.mkdtemp(prefix="warmprefix-chaos-"))
    print(f"{database}, seed {seed}: a run that fails leaves its logs in {folder}", flush=True)
    figures, violations = asyncio.run(run(plan, database, seed, folder))
    lines = [f"{name:46} {figure}" for name, figure in figures.items()]
    verdict = "FAILED" if violations else "passed"
    print("\n  ".join([f"{database} {verdict}", *lines, *violations]), flush=True)
    if not violations:
        shutil.rmtree(folder)
    return not violations


if __name__ == "__main__":
    sys.exit(main())

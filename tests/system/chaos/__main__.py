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
from tests.system.chaos.upgrade import upgrade

SCENARIOS = ("pgbouncer", "sqlite", "upgrade", "postgresql")
"""All but `upgrade` run the faults on that database. The short run leaves the last one out."""


def main():
    parser = argparse.ArgumentParser("python -m tests.system.chaos", description="Run turns through faults.")
    parser.add_argument("--short", action="store_true", help=f"{SHORT.turns} turns and not {FULL.turns}")
    parser.add_argument("--only", choices=SCENARIOS, help="default: all, two at a time")
    parser.add_argument("--seed", type=int, default=1, help="fixes the order of faults, not their timing")
    options = parser.parse_args()

    plan, scenarios = (SHORT, SCENARIOS[:-1]) if options.short else (FULL, SCENARIOS)
    with ProcessPoolExecutor(2) as processes:
        chosen = [options.only] if options.only else scenarios
        runs = [processes.submit(passes, plan, scenario, options.seed) for scenario in chosen]
    return 0 if all(each.result() for each in runs) else 1


def passes(plan, scenario, seed):
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of each write to a killed replica
    folder = Path(tempfile.mkdtemp(prefix="warmprefix-chaos-"))
    print(f"{scenario}, seed {seed}: a run that fails leaves its logs in {folder}", flush=True)
    work = upgrade(plan, folder) if scenario == "upgrade" else run(plan, scenario, seed, folder)
    figures, violations = asyncio.run(work)
    lines = [f"{name:46} {figure}" for name, figure in figures.items()]
    verdict = "FAILED" if violations else "passed"
    print("\n  ".join([f"{scenario} {verdict}", *lines, *violations]), flush=True)
    if not violations:
        shutil.rmtree(folder)
    return not violations


if __name__ == "__main__":
    sys.exit(main())

import argparse
import asyncio
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.plan import FULL, SHORT
from tests.chaos.run import run

DATABASES = ("postgresql", "sqlite")


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description="Run turns through faults.")
    parser.add_argument("--short", action="store_true", help=f"{SHORT.turns} turns and not {FULL.turns}")
    parser.add_argument("--database", choices=DATABASES, help="default: one after the other")
    parser.add_argument("--seed", type=int, default=1, help="fixes the order of faults, not their timing")
    options = parser.parse_args()

    logging.getLogger("asyncio").setLevel(logging.ERROR)  # it warns of each write to a killed replica
    failed = False
    for database in [options.database] if options.database else DATABASES:
        folder = Path(tempfile.mkdtemp(prefix="warmprefix-chaos-"))
        print(f"{database}, seed {options.seed}; a run that fails leaves its logs in {folder}", flush=True)
        figures, violations = asyncio.run(
            run(SHORT if options.short else FULL, database, options.seed, folder)
        )
        for name, figure in figures.items():
            print(f"  {name:46} {figure}")
        for violation in violations:
            print(f"  FAILED: {violation}")
        if violations:
            failed = True
        else:
            shutil.rmtree(folder)
    return failed


if __name__ == "__main__":
    sys.exit(main())

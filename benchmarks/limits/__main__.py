"""Prints a Markdown table of what a request at each limit costs others, and exits 1 if a target is missed."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.limits.cases import CASES
from benchmarks.limits.measure import measure
from benchmarks.speed.processes import serve
from benchmarks.tables import row

_COLUMNS = ("Limit", "Request", "Status", "Size, MB", "Longest wait, s", "Memory, MB", "Times the size")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose row holds one of these")
    words = parser.parse_args().words or [""]
    cases = [case for case in CASES if any(word in f"{case.limit} {case.title}" for word in words)]
    if not cases:
        parser.error("no case holds any of these words")

    missed = False
    command = [sys.executable, "-m", "benchmarks.limits.stub"]
    with TemporaryDirectory() as folder, serve(command, ready="/ready", folder=Path(folder)) as stub:
        row(*_COLUMNS, "Holds")
        row(*["---"] * (len(_COLUMNS) + 1))
        for case in cases:
            result = measure(case, stub)
            row(
                case.limit,
                case.title,
                ", ".join(map(str, sorted(result.statuses))),
                f"{result.megabytes:.1f}",
                f"{result.wait_seconds:.2f}",
                f"{result.grown_megabytes:.0f}",
                f"{result.growth:.1f}",
                f"**no**: {', '.join(result.misses)}" if result.misses else "yes",
            )
            if "status" in result.misses:
                print(f"Expected {case.status}. The reply began: {result.first_reply!r}", file=sys.stderr)
            missed |= bool(result.misses)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

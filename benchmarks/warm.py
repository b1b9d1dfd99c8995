"""Times the first token on llama.cpp, with and without warming ahead. Exits with 1 on a missed target."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx

from benchmarks.tables import row
from tests.support.cold_turns import (
    FORMATS,
    LEAST_CACHED,
    LEAST_PROMPT,
    QUESTION,
    SHORT_REPLY,
    ColdTurns,
    cached_share,
    rewindable_server,
)
from tests.support.process import ServiceProcess
from tests.support.world import events

LEAST_GAIN = 10
MOST_OVER_ORDINARY = 1.5
WINDOW = 6144
CASES = {"first_turn": "A first turn", "refresh": "After a refresh", "compaction": "The turn that compacts"}
COLUMNS = (
    *("Turn", "Format", "Prompt, tokens", "Cached, unwarmed", f"Cached, warmed (≥ {LEAST_CACHED:.0%})"),
    *("Unwarmed, s", "Warmed, s", "Ordinary, s"),
    *(f"Unwarmed / warmed (≥ {LEAST_GAIN})", f"Warmed / ordinary (≤ {MOST_OVER_ORDINARY})", "The warming, s"),
)


@dataclass
class Timed:
    seconds: float
    """From the sending of the request to the first text."""
    turn: dict


@dataclass
class Runs:
    unwarmed: list[Timed]
    warmed: list[Timed]
    ordinary: list[Timed]
    warmings: list[float]


def timed_turn(http: httpx.Client, session: str) -> Timed:
    body = {"input": QUESTION, "options": SHORT_REPLY, "stream": True}
    start = time.perf_counter()
    with http.stream("POST", f"/sessions/{session}/turns", json=body) as response:
        response.raise_for_status()
        seen = [(name, data, time.perf_counter()) for _, name, data in events(response.iter_lines())]
    _, turn, _ = seen[-1]
    assert turn["error"] is None, turn["error"]
    return Timed(next(at for name, _, at in seen if name == "text.delta") - start, turn)


def measure(
    http: httpx.Client, turns: ColdTurns, again: Callable[[], str], given: argparse.Namespace
) -> Runs:
    """Take the unwarmed turns last, so that they do not pay for whatever a process does only once."""
    runs = Runs([], [], [], [])
    for _ in range(given.runs):
        session, start = again(), time.perf_counter()
        warming = turns.warm(session)
        assert warming["warmed"], warming["reason"]
        runs.warmings.append(time.perf_counter() - start)
        runs.warmed.append(timed_turn(http, session))
        runs.ordinary.append(timed_turn(http, session))
    runs.unwarmed += [timed_turn(http, again()) for _ in range(given.unwarmed_runs)]
    assert all(each.turn["cache"]["cause"] is None for each in runs.warmed + runs.ordinary)
    return runs


def report(case: str, kind: str, runs: Runs) -> list[str]:
    """Print a case's row, and return the targets that it missed."""
    times = [median(each.seconds for each in some) for some in (runs.unwarmed, runs.warmed, runs.ordinary)]
    unwarmed, warmed, ordinary = times
    gain, over = unwarmed / warmed, warmed / ordinary
    prompt = min(each.turn["usage"]["input_tokens"] for each in runs.warmed)
    before, share = (min(cached_share(each.turn) for each in some) for some in (runs.unwarmed, runs.warmed))
    row(
        *(CASES[case], FORMATS[kind], f"{prompt:,}", f"{before:.1%}", f"{share:.1%}"),
        *(f"{seconds:.2f}" for seconds in times),
        *(f"{gain:.1f}", f"{over:.2f}", f"{median(runs.warmings):.1f}"),
    )
    targets = {
        f"the prompt has only {prompt:,} tokens": prompt >= LEAST_PROMPT,
        f"only {share:.1%} was read from cache": share >= LEAST_CACHED,
        f"warming made it only {gain:.1f} times as fast": gain >= LEAST_GAIN,
        f"it took {over:.2f} times as long as an ordinary turn": over <= MOST_OVER_ORDINARY,
    }
    return [f"{CASES[case]}, {FORMATS[kind]}: {miss}" for miss, is_met in targets.items() if not is_met]


def run(llama: str, case: str, kind: str, given: argparse.Namespace) -> Runs:
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(timeout=900, trust_env=False) as http,
    ):
        home = Path(folder, "home")
        turns = ColdTurns(http, home, llama, kind, WINDOW)
        with ServiceProcess(home, Path(folder, "log")) as service:
            http.base_url = service.url
            return measure(http, turns, getattr(turns, case)(), given)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append", help="only this case")
    parser.add_argument("--kind", choices=FORMATS, action="append", help="only this provider kind's format")
    parser.add_argument("--runs", type=int, default=3, help="of the warmed and the ordinary turn")
    parser.add_argument("--unwarmed-runs", type=int, default=1)
    parser.add_argument("--thin", action="store_true", help="try the benchmark out; its times mean nothing")
    given = parser.parse_args()
    if min(given.runs, given.unwarmed_runs) < 1:
        parser.error("each turn needs at least one run")

    missed = []
    with rewindable_server(thin=given.thin) as llama:
        row(*COLUMNS)
        row("---", "---", *["--:"] * (len(COLUMNS) - 2))
        for case in given.case or CASES:
            for kind in given.kind or FORMATS:
                missed += report(case, kind, run(llama, case, kind, given))
    print("".join(f"\nMissed: {target}." for target in missed) or "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())

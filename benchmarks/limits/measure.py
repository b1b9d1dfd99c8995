"""Sends one case's requests while another tenant takes small turns."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.limits.cases import Case
from benchmarks.limits.service import QUIET, Client, Request, service
from benchmarks.speed.processes import Server, cpu_seconds, peak_megabytes

MAX_WAIT_SECONDS = 1
MAX_GROWTH = 10
LEAST_MEGABYTES = 1
"""A smaller body counts as this, since any request may touch that much fresh memory."""
_PAUSE_SECONDS = 0.01
_AFTERMATH_SECONDS = 0.2


@dataclass(frozen=True)
class Result:
    case: Case
    statuses: frozenset[int]
    first_reply: bytes
    megabytes: float
    """Of all the bodies or, where that is more, of all the replies."""
    wait_seconds: float
    grown_megabytes: float
    failed_turns: int

    @property
    def growth(self) -> float:
        return self.grown_megabytes / max(self.megabytes, LEAST_MEGABYTES)

    @property
    def misses(self) -> list[str]:
        checks = {
            "status": self.statuses == {self.case.status},
            "a turn failed": not self.failed_turns,
            "wait": self.wait_seconds < MAX_WAIT_SECONDS,
            "memory": self.growth <= MAX_GROWTH,
        }
        return [name for name, holds in checks.items() if not holds]


def measure(case: Case, stub: Server) -> Result:
    with TemporaryDirectory(prefix="warmprefix-limits-") as folder:
        with service(Path(folder), stub) as server:
            client, idle = Client(server), peak_megabytes([server.pid])
            requests = [replace(request, body=request.encoded()) for request in case.requests(client)]
            if peak_megabytes([server.pid]) < idle + 2 * LEAST_MEGABYTES:
                return _run(case, server, requests)
        # The memory that the preparation left free would hide what the requests need.
        with service(Path(folder), stub) as server:
            return _run(case, server, requests)


def _run(case: Case, server: Server, requests: list[Request]) -> Result:
    client, pids = Client(server), [server.pid]
    session = client.ok("/sessions", {}, key=QUIET)["id"]
    turn = Request(f"/sessions/{session}/turns", {"input": "Hello"}, key=QUIET)
    client.send(turn)

    before, waits, failed = peak_megabytes(pids), [], 0
    with ThreadPoolExecutor(len(requests)) as threads:
        sent, ends = [threads.submit(client.send, request) for request in requests], None
        while ends is None or time.monotonic() < ends:  # a relayed call is booked after its reply
            started = cpu_seconds(pids)
            failed += client.send(turn)[0] != 200
            waits.append(cpu_seconds(pids) - started)
            if ends is None and not wait(sent, _PAUSE_SECONDS).not_done:
                ends = time.monotonic() + _AFTERMATH_SECONDS
    replies = [each.result() for each in sent]
    size = max(sum(len(request.body) for request in requests), sum(len(body) for _, body in replies))
    return Result(
        case,
        frozenset(status for status, _ in replies),
        replies[0][1][:300],
        max(size, case.stands_for) / 1e6,
        max(waits),
        peak_megabytes(pids) - before,
        failed,
    )

"""The simulator on a virtual clock, with a meter. Every figure comes from its counts, not the client's."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from app.simulator import Call, Recorded, Reply, Simulator
from benchmarks.cache import workload
from benchmarks.cache.workload import EDITS, LIFETIME, PRICES


@dataclass
class Request:
    at: float
    ping: bool
    input: int
    cached: int
    written: int
    output: int
    edits: frozenset[int]
    """The edits whose text is in it."""
    declared: bool = False
    """The client says that it broke the cache on purpose."""

    @property
    def usd(self) -> float:
        plain = self.input - self.cached - self.written
        prompt = (
            plain * PRICES["input"] + self.cached * PRICES["cached"] + self.written * PRICES["cache_write"]
        )
        return (prompt + self.output * PRICES["output"]) / 1e6


class Provider:
    def __init__(self) -> None:
        self.now = workload.DAY_STARTS
        self.simulator = Simulator(self.clock, record=False)
        self.simulator.responder = self._respond
        self.calls_tool = False
        """Whether the next reply to a turn is a tool call."""
        self.sessions: dict[str, list[Request]] = defaultdict(list)
        self._unread: list[Recorded] = []

    def clock(self) -> float:
        return self.now

    def _respond(self, request: Recorded) -> Reply | None:
        self._unread.append(request)
        if request.purpose == "keep_warm":
            return None
        calls_tool, self.calls_tool = self.calls_tool, False
        if calls_tool:
            return Reply(calls=[Call(str(workload.TOOL["name"]))])
        return Reply(workload.text("Answer:", workload.REPLY))

    def read_meter(self, *, declared: bool = False) -> None:
        """Keep the counts of the requests answered since the last reading, and drop their bodies."""
        for one in self._unread:
            edits = frozenset(n for n in range(len(EDITS)) if workload.edit_label(n).encode() in one.body)
            counts = (one.input_tokens, one.cached_tokens, one.cache_write_tokens, one.output_tokens)
            request = Request(one.at, one.purpose == "keep_warm", *counts, edits, declared)
            self.sessions[str(one.session_id)].append(request)
        self._unread.clear()

    @property
    def requests(self) -> list[Request]:
        return [request for session in self.sessions.values() for request in session]

    @property
    def usd(self) -> float:
        return sum(request.usd for request in self.requests)

    @property
    def uncached_usd(self) -> float:
        return sum(r.input * PRICES["input"] + r.output * PRICES["output"] for r in self.requests) / 1e6

    @property
    def hit_rate(self) -> float:
        turns = [request for request in self.requests if not request.ping]
        return sum(request.cached for request in turns) / sum(request.input for request in turns)

    @property
    def prefilled_twice(self) -> int:
        """Tokens that a request prefilled again within the lifetime, with no break declared."""
        return sum(
            max(earlier.input - later.cached, 0)
            for session in self.sessions.values()
            for earlier, later in pairwise(session)
            if later.at - earlier.at < LIFETIME and not later.declared
        )

    @property
    def waits(self) -> list[float | None]:
        """For each edit and each session that takes turns before and after it: how long until it saw it."""
        return [
            next((request.at - at for request in session if number in request.edits), None)
            for number, at in enumerate(EDITS)
            for session in self.sessions.values()
            if session[0].at < at < session[-1].at
        ]

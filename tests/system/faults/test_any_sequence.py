"""Whatever happens to a conversation, each request extends the last or has exactly one declared cause."""

import os
from dataclasses import dataclass, field, replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from app.simulator import Call, Fault, Recorded, Reply
from tests.support.parity import divergence
from tests.support.world import KINDS, ok

TOOL = {"name": "lookup", "description": "Looks it up.", "parameters": {"type": "object"}}
REPLIES = {
    "text": [Reply("Noted.")],
    "reasoning": [Reply("Noted.", reasoning="Let me see.")],
    "client's tools": [Reply("Looking.", calls=[Call("lookup", '{"b": 1.10,"a":2}'), Call("lookup")])],
    "empty": [Reply("")],
    "two steps": [Reply(calls=[Call("absent")]), Reply("Never mind.")],
    "after a 429": [Fault(429), Reply("Noted.")],
}
FAILURES = {
    "outage": [Fault(500)] * 2,
    "refusal": [Fault(400)],
    "cut": [Fault(cut=True, before_output=True)] * 2,
}
replies = st.sampled_from(sorted(REPLIES))


@dataclass(frozen=True)
class Point:
    """What the test expects of a session, at the end of a turn or now."""

    request: Recorded | None = None
    turn_id: str | None = None
    open_calls: tuple[str, ...] = ()
    said: tuple[str, ...] = ()
    compacted: bool = False
    earlier: "Point | None" = field(default=None, repr=False)

    def back(self, turns):
        return self.earlier.back(turns - 1) if turns and self.earlier.turn_id else self


class Conversation(RuleBasedStateMachine):
    def __init__(self, world):
        super().__init__()
        self.world = world
        self.now = Point()

    @initialize(kind=st.sampled_from(sorted(KINDS)))
    def begin(self, kind):
        self.world.profile(kind=kind, provider="retries = 1", toml="[cache]\nmin_tokens = 0")
        self.edition = 0
        self.refresh()
        self.session = self.world.session(tools=[TOOL])
        self.counted = self.breaks()
        self.turn("text", stream=False)

    @rule(reply=replies, stream=st.booleans())
    def turn(self, reply, stream):
        text = f"Message {len(self.world.sim.requests)}. " + "More words. " * 60
        self.send(reply, (text,), input=text, stream=stream)
        assert f"Edition {self.edition}." in self.world.last.system_text

    @precondition(lambda self: self.now.open_calls)
    @rule(reply=replies)
    def tool_results(self, reply):
        self.send(reply, (), tool_results=[{"id": call, "content": "42"} for call in self.now.open_calls])

    @rule(failure=st.sampled_from(sorted(FAILURES)))
    def fail(self, failure):
        self.world.sim.script(*FAILURES[failure])
        assert self.world.post_turn(self.session, "This one fails.").json()["turn_id"]

    @rule()
    def refresh(self):
        self.edition += 1
        self.world.write("SOUL.md", f"Edition {self.edition}.")
        self.world.refresh()

    @rule()
    def compact(self):
        world, before = self.world, len(self.world.sim.requests)
        world.sim.responder = lambda request: Reply(f"Summary {before}.")
        response = world.http.post(f"/sessions/{self.session}/compact")
        if response.status_code == 200:
            self.now = replace(self.now, compacted=True)
        else:
            assert response.json()["code"] in ("nothing_to_compact", "summary_failed"), response.text

    @rule(turns=st.none() | st.integers(0, 3))
    def fork(self, turns):
        self.session = self.return_to("fork", turns, 201)["id"]

    @rule(turns=st.integers(0, 3))
    def rewind(self, turns):
        self.return_to("rewind", turns, 200)

    @rule()
    def restart(self):
        self.world.restart()
        self.counted = 0

    @invariant()
    def the_transcript_has_each_accepted_message_once(self):
        lines = self.world.messages(self.session)
        assert tuple(line["text"] for line in lines if line["role"] == "user") == self.now.said

    def teardown(self):
        if self.now.request:
            assert self.breaks() == self.counted

    def breaks(self):
        return self.world.metric("cache_breaks_total")

    def return_to(self, how, turns, status):
        if turns is not None:
            self.now = replace(self.now.back(turns), compacted=False)
        body = {} if turns is None else {"turn_id": self.now.turn_id}
        return ok(self.world.http.post(f"/sessions/{self.session}/{how}", json=body), status)

    def send(self, reply, said, **body):
        world, now, before = self.world, self.now, len(self.world.sim.requests)
        world.sim.script(*REPLIES[reply])
        turn = world.turn(self.session, **body)
        first, *later = world.sim.requests[before:]
        assert [divergence(first, request) for request in later] == [None] * len(later)

        cause = None
        if now.compacted:
            cause = "compression"
        elif now.request and now.request.system_text != first.system_text:
            assert f"Edition {self.edition}." not in now.request.system_text
            cause = "system_prompt_rebuild"
        change = now.request and divergence(now.request, first)
        assert bool(change) == bool(cause), change
        prefix = "changed" if change else "extended" if now.request else "new"
        assert (turn["cache"]["prefix"], turn["cache"]["cause"]) == (prefix, cause)

        self.counted += bool(cause)
        calls = tuple(call["id"] for call in turn["tool_calls"])
        self.now = Point(world.last, turn["id"], calls, now.said + said, earlier=now)


def test_every_request_extends_the_last_or_has_one_declared_cause(world):
    """SEQUENCES=500 tries that many, and new ones each time."""
    world.expect_break("the machine judges each request itself", times=None)
    wanted = os.environ.get("SEQUENCES")
    bounds = settings(
        max_examples=int(wanted or 12),
        stateful_step_count=20,
        derandomize=not wanted,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Conversation(world), settings=bounds)

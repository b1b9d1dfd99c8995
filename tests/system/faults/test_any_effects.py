"""However turns are stopped, regenerated, edited or killed, each tool that ran is on record and ran once.

The model here pays any order that the history does not show as paid, as a real one would.
"""

import json
import os
import re
import threading
from collections import Counter
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from app.simulator import Call, Fault, Reply
from tests.support.faults import dying, said
from tests.support.mcp import SteeredServer, tool
from tests.support.world import KINDS, events, ok, until

TOOLS = ["pay", "refund", "hang", tool("look", text="string") | {"annotations": {"readOnlyHint": True}}]
STOPS = ["stop before the reply", "stop in the reply"]
orders = st.sampled_from(["pay", "pay", "refund", "hang", "look", "greet"])
endings = st.sampled_from(["answer", "answer", "failure", *STOPS]) | st.integers(0, 4)
"""How the turn's last reply goes, or how many more writes the replica lives to make."""
numbers = count()


class Shopping(RuleBasedStateMachine):
    def __init__(self, world, shop, seen):
        super().__init__()
        self.world, self.shop, self.seen = world, shop, seen
        self.session, self.turns, self.before = None, [], len(shop.calls)

    @initialize(kind=st.sampled_from(sorted(KINDS)))
    def begin(self, kind):
        world = self.world
        toml = f'toolsets = ["shop"]\n[mcp.shop]\nurl = "{self.shop.url}"\napprove = ["refund"]\n'
        world.profile(kind=kind, provider="retries = 0", toml=toml)
        world.refresh()
        self.session = world.session()
        self.path = f"/sessions/{self.session}"
        assert "pay" in ok(world.http.post(f"{self.path}/tools/reload"))["added"]
        self.order("pay", "answer")

    @rule(wish=orders, ending=endings)
    def order(self, wish, ending):
        questions, words = self.questions(), self.words(wish)
        turn = self.send("turns", ending, input=words)
        assert self.questions() in (questions, [*questions, words])
        if ending in ("answer", "stop in the reply"):
            assert (self.questions()[-1], turn["error"]) == (words, None)

    @precondition(lambda self: self.session and self.waiting())
    @rule(approved=st.booleans(), ending=endings)
    def decide(self, approved, ending):
        self.send(
            "turns", ending, approvals=[{"id": call["id"], "approved": approved} for call in self.waiting()]
        )

    @rule(back=st.integers(1, 3), later=st.booleans(), ending=endings)
    def regenerate(self, back, later, ending):
        questions = self.questions()
        self.send(f"turns/{self.turns[-back:][0]}/regenerate", ending, discard_later=later)
        assert later or self.questions()[: len(questions)] == questions

    @rule(back=st.integers(1, 3), wish=orders, ending=endings)
    def edit(self, back, wish, ending):
        self.send(f"turns/{self.turns[-back:][0]}/regenerate", ending, input=self.words(wish))

    @rule()
    def restart(self):
        self.world.restart()

    @invariant()
    def each_tool_ran_once_and_is_in_the_transcript(self):
        lines = self.world.messages(self.session)
        calls = {
            json.loads(call["arguments"])["text"]: call["id"] for line in lines for call in line["tool_calls"]
        }
        results = Counter(line["tool_call_id"] for line in lines if line["role"] == "tool")
        assert all(times == 1 for times in (*Counter(self.ran()).values(), *results.values()))
        assert set(self.ran()) <= calls.keys()
        assert results.keys() <= set(calls.values())

    def teardown(self):
        if self.session:
            self.send("turns", "answer", input="That is all.")
            assert all(words.encode() in self.world.last.body for words in self.ran())
            lines = self.world.messages(self.session)
            assert sum(len(line["tool_calls"]) - (line["role"] == "tool") for line in lines) == 0
            self.seen["tools that ran"] += len(self.ran())

    def ran(self):
        return [
            call["arguments"]["text"] for call in self.shop.calls[self.before :] if call["name"] != "look"
        ]

    def questions(self):
        return said(self.world, self.session)

    def waiting(self):
        return ok(self.world.http.get(self.path))["approvals"]

    def words(self, wish):
        return f"Please {wish} order {next(numbers)}."

    def send(self, action, ending, **body):
        """Take a turn to its ending. A refusal must leave the transcript as it was."""
        world, held = self.world, threading.Event()
        dies = isinstance(ending, int)
        world.sim.responder = lambda request: reply_to(request, ending, held)
        before = None if dies else world.messages(self.session)

        def follow():
            with world.http.stream("POST", f"{self.path}/{action}", json=body | {"stream": True}) as response:
                if response.status_code != 200:
                    return json.loads(response.read())
                stream, calls = events(response.iter_lines()), len(self.shop.calls)
                _, _, turn = next(stream)
                address = f"{self.path}/turns/{turn['id']}"
                if ending == "stop before the reply":
                    world.http.post(f"{address}/cancel")
                for _, name, data in stream:
                    if name == "tool.call" and data["name"] == "hang":
                        until(lambda: any(call["name"] == "hang" for call in self.shop.calls[calls:]))
                    elif not (name == "text.delta" and ending == "stop in the reply"):
                        continue
                    world.http.post(f"{address}/cancel")
                return data

        start = len(world.sim.requests)
        turn = dying(world, ending if dies else None, follow)
        held.set()
        for request in world.sim.requests[start:]:
            if turn.get("status") not in ("completed", "requires_action"):
                world.uncommitted.add(request.turn_id)
        if action.endswith("regenerate") and len(world.sim.requests) > start:
            world.explain_break(world.sim.requests[start], "history_edit")
        if "id" in turn:
            self.turns.append(turn["id"])
            assert (turn["cache"] or {}).get("cause") != "unexplained"
            assert (turn["error"] or {}).get("code") in (None, "provider_misconfigured", "store_unavailable")
        elif not dies:
            assert turn["code"] in ("turn_has_effects", "later_turns", "turn_not_in_history")
            assert world.messages(self.session) == before
        self.seen[turn.get("code") or turn["status"]] += 1
        return turn


def reply_to(request, ending, held):
    """A call that hangs ends only by a stop, which needs a living replica."""
    wish, order = re.findall(r"Please (\w+) order (\d+)\.", request.body.decode())[-1]
    can_run = wish != "hang" or ending in ("answer", "failure", "stop in the reply")
    if (
        wish != "greet"
        and can_run
        and f"#{order}#".encode() not in request.body
        and "all." not in request.last_text
    ):
        return Reply(calls=[Call(wish, json.dumps({"text": f"#{order}#"}))])
    if ending == "failure":
        return Fault(401)
    return Reply("That is done.", chunks=3, gate=held if ending in STOPS else None)


@pytest.mark.store
def test_each_tool_that_ran_is_on_record_and_ran_once(world, tmp_path):
    """SEQUENCES=500 tries that many, and new ones each time."""
    wanted, seen = os.environ.get("SEQUENCES"), Counter()
    bounds = settings(
        max_examples=int(wanted or 8),
        stateful_step_count=15,
        derandomize=not wanted,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    shop = SteeredServer(tmp_path / "shop", TOOLS)
    with shop.over_http() as shop.url:
        run_state_machine_as_test(lambda: Shopping(world, shop, seen), settings=bounds)
    assert {"cancelled", "failed", "completed", "turn_has_effects", "tools that ran"} <= seen.keys()

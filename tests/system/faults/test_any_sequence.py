"""Whatever happens to a conversation, each request extends the last or has exactly one declared cause.

A replica may die before any of its writes, and nothing that it has acknowledged is lost. Tools that ran
are discarded on request here; `test_any_effects.py` has the sequences that must keep them. A warming,
however it ends, changes no history and blocks no turn. If it succeeds, it counts the break for that turn.
"""

import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count

import msgspec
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

from app.simulator import Call, Fault, Recorded, Reply
from tests.support.edits import EXPIRED
from tests.support.faults import dying
from tests.support.files import document, text
from tests.support.mcp import SteeredServer
from tests.support.parity import divergence
from tests.support.world import KINDS, events, ok, until

TOOL = {"name": "lookup", "description": "Looks it up.", "parameters": {"type": "object"}}
REPLIES = {
    "text": [Reply("Noted.")],
    "reasoning": [Reply("Noted.", reasoning="Let me see.")],
    "client's tools": [Reply("Looking.", calls=[Call("lookup", '{"b": 1.10,"a":2}'), Call("lookup")])],
    "empty": [Reply("")],
    "two steps": [Reply(calls=[Call("absent")]), Reply("Never mind.")],
    "approval": [Reply(calls=[Call("refund"), Call("lookup")])],
    "after a 429": [Fault(429), Reply("Noted.")],
}
FAILURES = {
    "outage": [Fault(500)] * 2,
    "refusal": [Fault(400)],
    "cut": [Fault(cut=True, before_output=True)] * 2,
}
WARMING_FAULTS = {
    "outage": Fault(500),
    "429": Fault(429),
    "refusal": Fault(400),
    "cut": Fault(cut=True),
    "stall": Fault(cut=True, before_output=True, stall=0.01),
}
PATIENCE = 61
"""After so many seconds, a warming gives way to a turn."""
OF_A_PAUSE = {"cache_expired", "provider_reported_miss"}
occasions = st.sampled_from(["refresh", "pause", "compact", None])
"""What happens just before a warming, since most sessions have no need of one."""
replies = st.sampled_from(sorted(REPLIES))
deaths = st.none() | st.integers(0, 4)
"""How many more writes the replica lives to make."""
BLOCK_TOKENS = {"anthropic": 16, "responses": 128, "chat": 128}
"""A loss of up to this many tokens is no miss."""
FORMAT = {"type": "json_schema", "json_schema": {"schema": {"type": "object", "properties": {}}}}


@dataclass(frozen=True)
class Point:
    """What the test expects of a session at the end of a turn, or of a warming."""

    request: Recorded | None = None
    first: Recorded | None = None
    turn_id: str | None = None
    open_calls: tuple[str, ...] = ()
    approvals: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
    said: tuple[str, ...] = ()
    """The user's messages of this turn, and `before` those that came earlier."""
    instructions: str = ""
    formatted: bool = False
    compacted: bool = False
    causes: frozenset[str] = frozenset()
    """Why this turn's request did not extend the one before."""
    earlier: "Point | None" = field(default=None, repr=False)

    @property
    def warmed(self):
        return self.request is not None and self.request.purpose == "warm"

    def back(self, turns):
        if self.warmed:
            return self.earlier.back(turns)
        return self.earlier.back(turns - 1) if turns and self.earlier.turn_id else self


def up_to_its_last_reply(request):
    """What a turn that replaces this request's has to extend."""
    body = msgspec.json.decode(request.body, type=dict[str, msgspec.Raw])
    name = "input" if request.format == "responses" else "messages"
    items = msgspec.json.decode(body[name], type=list[msgspec.Raw])
    replies = [n for n, item in enumerate(request.messages, 1) if item.get("role") == "assistant"]
    kept = len(items) - len(request.messages) + max(replies, default=0)
    return replace(request, body=msgspec.json.encode(body | {name: items[:kept]}))


class Conversation(RuleBasedStateMachine):
    def __init__(self, world, shop):
        super().__init__()
        self.world, self.shop = world, shop
        self.now = Point()
        self.added = ()
        self.instructions = ""
        self.scores = {}
        self.numbers = count()
        self.missed = None
        """The request since the last turn that counted a break, with its loss and causes."""
        self.tried = False
        """Whether a warming that no turn has followed may make the next one wait."""
        self.paused = self.cold = False
        """Whether there has been a pause at all, and one since the last committed request."""
        self.unbooked = set()
        """The requests whose replica died, or stopped listening, before it could book them."""
        self.undone = set()
        """The causes of changes since the last answered request: taken back, or met by an empty reply."""

    @initialize(kind=st.sampled_from(sorted(KINDS)), for_a_page=st.booleans(), warmed=st.booleans())
    def begin(self, kind, for_a_page, warmed):
        """With `for_a_page`, the profile declares the client's tool and names the chat."""
        toml = f'toolsets = ["shop"]\n[mcp.shop]\nurl = "{self.shop.url}"\napprove = ["refund"]\n'
        if for_a_page:
            toml = f"auto_title = true\n{toml}[client_tools.lookup]\n"
        self.start, self.titles = len(self.world.sim.requests), int(for_a_page)
        self.world.profile(kind=kind, provider="retries = 1", toml=f"{toml}[cache]\nmin_tokens = 0")
        [[self.booked]] = self.world.sql("SELECT COALESCE(MAX(id), 0) FROM calls")
        self.edition = 0
        self.refresh()
        self.session = self.world.session(tools=[] if for_a_page else [TOOL])
        self.own = {self.session}
        assert "refund" in ok(self.post("tools/reload"))["added"]
        self.counted = self.breaks()
        if warmed:
            self.warm(None, None)
            self.move_a_copy()
        self.turn("text", stream=False, attached=False, formatted=False)
        self.world.settle()

    @rule(reply=replies, stream=st.booleans(), attached=st.booleans(), formatted=st.booleans())
    def turn(self, reply, stream, attached, formatted):
        words = self.words()
        parts = [text(words), document()] if attached else words
        self.send(
            reply,
            (words,),
            input=parts,
            stream=stream,
            options={"response_format": FORMAT if formatted else None},
        )

    @rule(death=st.integers(0, 2))
    def interrupted_turn(self, death):
        self.send("text", (words := self.words(),), death, input=words)

    @precondition(lambda self: self.now.open_calls)
    @rule(reply=replies, approved=st.booleans(), death=deaths)
    def answer(self, reply, approved, death):
        body = {
            "tool_results": [{"id": call, "content": "42"} for call in self.now.open_calls],
            "approvals": [{"id": call, "approved": approved} for call in self.now.approvals],
        }
        ran, allowed = len(self.shop.calls), approved * len(self.now.approvals)
        if death is None or not self.send("text", (), death, **body):
            self.send(reply, (), **body)
        assert len(self.shop.calls) - ran in ({allowed} if death is None else {0, allowed})

    @rule(turns=st.integers(0, 3), edit=st.booleans(), reply=replies, death=deaths)
    def regenerate(self, turns, edit, reply, death):
        old, ran = self.now.back(turns), len(self.shop.calls)
        body = {"input": self.words()} if edit else {}
        said, death = tuple(body.values()) or old.said, None if reply == "two steps" else death
        self.send(reply, said, death, old, discard_later=True, discard_effects=True, **body)
        assert len(self.shop.calls) == ran

    @rule(failure=st.sampled_from(sorted(FAILURES)), again=st.booleans(), stream=st.booleans())
    def fail(self, failure, again, stream):
        self.world.sim.script(*FAILURES[failure])
        self.world.sim.responder = lambda request: FAILURES[failure][0]
        action = f"turns/{self.now.turn_id}/regenerate" if again else "turns"
        options = {"response_format": FORMAT if self.now.formatted else None}
        consent = {"discard_effects": True} if again else {}
        before, replaced = len(self.world.sim.requests), self.now.back(0) if again else None
        failed = self.post(action, input="This one fails.", options=options, stream=stream, **consent)
        assert list(events(failed.text))[-1][2]["error"] if stream else failed.json()["turn_id"]
        self.forget_script()
        first, *later = self.world.sim.requests[before:]
        if (failure, stream, first.format) == ("cut", True, "anthropic"):  # its first event has the usage
            self.count_a_miss(first)
        _, causes = self.declare(first, self.now.formatted, replaced)
        for request in later:
            if request.purpose != "turn":  # a probe leaves out content, a tool's schema or the format
                lifted = ["toolset_change"] + ["settings_change"] * self.now.formatted
                self.world.explain_break(request, "history_edit", *lifted, *causes, *self.undone)

    @rule(role=st.sampled_from(["user", "assistant"]), death=deaths)
    def add_message(self, role, death):
        words = self.words()
        response = self.dying(death, lambda: self.post("messages", role=role, text=words))
        stored = self.world.messages(self.session)[-1]["text"] == words
        assert stored or not response.is_success
        assert death is not None or response.status_code == (409 if self.now.open_calls else 201)
        self.added += (words,) * (stored and role == "user")

    @rule(mode=st.sampled_from(["append", "next_turn"]), death=deaths)
    def instruct(self, mode, death):
        self.instructions = f"Instruction {self.words().split()[1]}"
        body = {"instructions": self.instructions, "title": self.instructions, "mode": mode}

        def patch():
            return self.world.http.patch(f"/sessions/{self.session}", json=body)

        if not self.dying(death, patch).is_success:
            ok(patch())
        assert ok(self.world.http.get(f"/sessions/{self.session}"))["title"] == self.instructions

    @rule(score=st.sampled_from([-1, 1]))
    def give_feedback(self, score):
        if self.post(
            f"turns/{self.now.turn_id}/feedback", score=score
        ).is_success:  # a fork has no record yet
            self.scores[f"/sessions/{self.session}/turns/{self.now.turn_id}"] = score

    @rule()
    def refresh(self):
        self.edition += 1
        self.tried = False
        self.world.write("SOUL.md", f"Edition {self.edition}.")
        self.world.refresh()

    @rule()
    def compact(self):
        world, before = self.world, len(self.world.sim.requests)
        world.sim.responder = lambda request: Reply(f"Summary {before}.")
        response = self.post("compact")
        lifted = {"settings_change": self.now.formatted, "compression": self.now.compacted}
        for request in world.sim.requests[before:]:
            world.explain_break(request, *self.undone, *filter(lifted.get, lifted))
            self.count_a_miss(request)
        if response.status_code != 200:
            assert response.json()["code"] == "summary_failed", response.text
        elif response.json()["compacted"]:
            self.now = replace(self.now, compacted=True)

    @rule(occasion=occasions, formatted=st.none() | st.booleans())
    def warm(self, occasion, formatted):
        options = {"response_format": FORMAT if formatted else None}
        body = {} if formatted is None else {"options": options}
        before = self.before_warming(occasion)
        self.judge_warming(self.post("warm", **body), *before)
        if len(self.world.sim.requests) > before[0]:
            assert ok(self.post("warm"))["reason"] == "already_warm"

    @rule(occasion=occasions, fault=st.sampled_from(sorted(WARMING_FAULTS)))
    def fail_to_warm(self, occasion, fault):
        before = self.before_warming(occasion)
        self.world.sim.script(WARMING_FAULTS[fault])
        response = self.post("warm")
        self.forget_script()
        assert response.is_success == (len(self.world.sim.requests) == before[0]), response.text
        self.judge_warming(response, *before)
        assert not self.holds()

    @rule(occasion=occasions, death=st.integers(0, 5))
    def die_warming(self, occasion, death):
        before = self.before_warming(occasion)
        response = self.dying(death, lambda: self.post("warm"))
        assert response.status_code in (200, 503), response.text
        self.judge_warming(response, *before)
        self.counted = 0  # the new replica has counted nothing

    @rule(occasion=occasions, stalls=st.booleans(), reply=replies)
    def overtake_a_warming(self, occasion, stalls, reply):
        """A turn arrives while the model reads. It waits for that, unless the model takes too long."""
        world, gate, words = self.world, threading.Event(), self.words()
        asked, history = self.before_warming(occasion)
        world.sim.script(Reply(".", gate=gate))
        with ThreadPoolExecutor(2) as threads:
            warming = threads.submit(self.post, "warm")
            until(lambda: warming.done() or (len(world.sim.requests) > asked and world.last.status))
            if warming.done():
                self.forget_script()
                self.judge_warming(warming.result(), asked, history)
                return
            try:
                world.sim.script(*REPLIES[reply])
                turn = threads.submit(self.post, "turns", input=words, on_busy="reject")
                until(lambda: turn.done() or self.holds() == 2)
                assert len(world.sim.requests) == asked + 1
                if stalls:
                    world.clock.advance(PATIENCE)
                    assert ok(warming.result())["reason"] == "busy"
            finally:
                gate.set()
        self.forget_script()
        self.judge_warming(warming.result(), asked, None)
        self.judge_turn(turn.result(), asked + 1, (words,))

    @precondition(lambda self: self.now.warmed)
    @rule()
    def move_a_copy(self):
        """The first turn of an imported copy extends the warming too, unless a change is due."""
        world, due = self.world, self.is_due()
        document = ok(world.http.get(f"/sessions/{self.session}/export"))
        copy, before = ok(world.http.post("/sessions/import", json=document), 201), len(world.sim.requests)
        options = {"response_format": FORMAT if self.now.formatted else None}
        cache = world.turn(copy["id"], "Hello again.", options=options)["cache"]
        if not due:
            assert (cache["prefix"], cache["cause"]) == ("extended", None)
            assert divergence(self.now.request, world.sim.requests[before]) is None
        self.counted += cache["cause"] is not None
        world.settle()

    @rule(turns=st.none() | st.integers(0, 3))
    def fork(self, turns):
        self.session = self.return_to("fork", turns, 201)["id"]
        self.own.add(self.session)
        self.instructions = self.instructions if turns is None else self.now.instructions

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
        expected = (*self.now.before, *self.now.said, *self.added)
        assert tuple(line["text"] for line in lines if line["role"] == "user") == expected

    def teardown(self):
        if sys.exc_info()[0]:  # a step has failed, and a failure here would hide it
            return
        if self.now.request:
            assert self.breaks() == self.counted
            self.world.settle()
            requests = self.world.sim.requests[self.start :]
            assert (
                sum(each.purpose == "title" and each.session_id in self.own for each in requests)
                == self.titles
            )
            self.check_ledger(requests)
            self.world.check_parity(requests)  # here, so that a failure shows the sequence
        for turn, score in self.scores.items():
            assert ok(self.world.http.get(turn))["feedback"]["score"] == score

    def check_ledger(self, requests):
        """Every whole reply has one row, with what the provider billed, and no row is `unexplained`."""
        columns = "response_id, cause, cost_usd, purpose, input_tokens, cached_tokens, output_tokens"
        rows = self.world.sql(f"SELECT {columns} FROM calls WHERE id > :id", id=self.booked)
        assert "unexplained" not in [cause for _, cause, *_ in rows]
        for each in requests:
            own = [row[2:] for row in rows if each.response_id and row[0] == each.response_id]
            assert len(own) <= 1
            if each.status == 200 and each.error is None and each not in self.unbooked:
                cost = None if each.format == "chat" else pytest.approx(each.cost_usd)  # it has no prices
                assert own == [
                    (cost, each.purpose, each.input_tokens, each.cached_tokens, each.output_tokens)
                ]

    def breaks(self):
        return self.world.metric("cache_breaks_total")

    def lost(self, request):
        """Return how many tokens of the last committed request the cache held, and this one did not read."""
        last = self.now.request
        held = last.input_tokens if last.format == "chat" else last.cached_tokens + last.cache_write_tokens
        return max(min(held, request.input_tokens) - request.cached_tokens, 0)

    def count_a_miss(self, request):
        """A request that no turn extends counts a break only if its usage shows one."""
        missed = self.lost(request) > BLOCK_TOKENS[request.format]
        if self.cold or (self.paused and self.undone):  # it may have gone back to before the pause
            self.counted = self.breaks()
        elif missed:
            self.counted += not self.was_counted(request)
        if missed:
            self.missed = request, self.lost(request), None

    def was_counted(self, request, causes=(), gone_back=False):
        """Return whether an earlier request with the same prefix has paid for this break already."""
        if self.missed is None or self.missed[0].session_id != request.session_id:
            return False
        missed, lost, paid = self.missed
        same_prefix = (divergence(missed, request) or "messages").startswith("messages")
        same_cause = paid is None or paid >= set(causes)
        return same_prefix and same_cause and 2 * (0 if gone_back or paid else self.lost(request)) < lost

    def words(self):
        return f"Message {next(self.numbers)}. " + "More words. " * 60

    def post(self, action, **body):
        return self.world.http.post(f"/sessions/{self.session}/{action}", json=body or None)

    def forget_script(self):
        self.world.sim.responder = None
        self.world.sim._steps.clear()

    def dying(self, writes, request):
        before = len(self.world.sim.requests)
        response = dying(self.world, writes, request)
        if writes is not None:
            self.counted = 0
        if response.status_code == 503:
            self.unbooked |= set(self.world.sim.requests[before:])
        return response

    def return_to(self, how, turns, status):
        if turns is not None:
            self.go_back(self.now.back(turns))
            self.now, self.added = replace(self.now.back(turns), compacted=False), ()
        self.now = replace(self.now, approvals=())
        return ok(self.post(how, **({} if turns is None else {"turn_id": self.now.turn_id})), status)

    def go_back(self, point):
        later = self.now
        while later is not point:
            self.undone |= {"history_edit", *later.causes}
            later = later.earlier

    def declare(self, first, formatted, replaced):
        """Declare why a turn's first request breaks. Return the request that it follows, and the causes."""
        now = self.now
        last, base = (up_to_its_last_reply(replaced.first), replaced) if replaced else (now.request, now)
        asked_for = (f"Edition {self.edition}.", self.instructions)
        reasons = {
            "compression": now.compacted and not replaced,
            "settings_change": formatted != base.formatted,
            "system_prompt_rebuild": last
            and last.system_text != first.system_text
            and not all(words in last.system_text for words in asked_for),
        }
        causes = frozenset(cause for cause, applies in reasons.items() if applies)
        if replaced:
            self.go_back(replaced)
        self.world.explain_break(first, *causes, *self.undone, *["history_edit"] * bool(replaced))
        return last, causes

    def is_due(self):
        """Return whether the next request may have to be read afresh."""
        last = self.now.request
        asked_for = (f"Edition {self.edition}.", self.instructions)
        stale = last is None or not all(words in last.system_text for words in asked_for)
        return stale or self.cold or self.now.compacted or bool(self.undone)

    def before_warming(self, occasion):
        """Return how many requests the provider has had, and the session's history."""
        # A dead replica's lease is cleared on a timer, and what a step does must not depend on that.
        self.world.run(self.world.services.leases._reap(self.session))
        if occasion == "pause":
            self.world.clock.advance(EXPIRED)
            self.paused = self.cold = True
        elif occasion:
            getattr(self, occasion)()
        return len(self.world.sim.requests), self.history()

    def holds(self):
        live = "SELECT 1 FROM holds WHERE session_id = :id AND expires_at > NOW()"
        return len(self.world.sql(live, id=self.session))

    def history(self):
        return self.world.messages(self.session)

    def judge_warming(self, response, before, history):
        """Judge a warming that has ended in any way. `history` is None if a turn has followed already."""
        world, now = self.world, self.now
        made = [each for each in world.sim.requests[before:] if each.purpose == "warm"]
        answer = response.json() if response.is_success else {"warmed": False, "reason": None}
        assert history is None or self.history() == history
        if not made:
            assert not answer["warmed"]
            outdated = not now.request or f"Edition {self.edition}." not in now.request.system_text
            assert answer["reason"] != "busy"
            if now.open_calls and response.is_success:
                assert answer["reason"] == "awaits_tools"
            elif outdated or now.compacted:
                assert answer["reason"] in (None, "too_soon" if self.tried else None), answer
            self.tried |= not response.is_success
            return
        [request], self.tried = made, True
        formatted = b"json_schema" in request.body
        last, causes = self.declare(request, formatted, None)
        assert f"Edition {self.edition}." in request.system_text
        if not answer["warmed"]:
            self.undone |= {"history_edit", *causes}
            self.unbooked.add(request)
            return
        counts = self.judge_verdict(answer["cache"], request, last, causes)
        self.counted += counts
        paid = {answer["cache"]["cause"], *answer["cache"]["also"]}
        self.missed = (request, answer["cache"]["lost_tokens"] or 0, paid) if counts else None
        self.now = replace(
            now, request=request, formatted=formatted, compacted=False, causes=causes, earlier=now
        )
        self.undone, self.cold = set(), False

    def judge_verdict(self, cache, request, last, causes, gone_back=False):
        """Check the verdict on a committed request, and return whether it has counted a break."""
        change = last and divergence(last, request)
        assert bool(change) == bool(causes), change
        assert cache["prefix"] == ("changed" if change else "extended" if last else "new")
        allowed = set(causes) if causes and not self.was_counted(request, causes, gone_back) else {None}
        if self.cold:  # another request may have filled the cache since
            allowed |= {None, *OF_A_PAUSE}
        elif self.paused and causes:  # a session that goes back may reach a prefix from before the pause
            allowed.add("cache_expired")
        assert cache["cause"] in allowed, cache
        if last is self.now.request and self.now.warmed and not (causes or self.cold):
            assert request.cached_tokens >= last.input_tokens - BLOCK_TOKENS[request.format]
        return cache["cause"] is not None

    def send(self, reply, said, death=None, replaced=None, **body):
        """Take a turn, or regenerate `replaced`, and judge its requests. False if it was cut short."""
        world, before = self.world, len(self.world.sim.requests)
        world.sim.script(*REPLIES[reply])
        action = f"turns/{replaced.turn_id}/regenerate" if replaced else "turns"
        response = self.dying(death, lambda: self.post(action, **body))
        self.forget_script()
        return self.judge_turn(response, before, said, death, replaced, **body)

    def judge_turn(self, response, before, said, death=None, replaced=None, **body):
        world, now = self.world, self.now
        formatted = bool(body.get("options", {}).get("response_format"))
        if death is not None and response.status_code == 503:
            if made := world.sim.requests[before:]:
                self.undone |= {"history_edit", *self.declare(made[0], formatted, replaced)[1]}
            return False
        assert response.status_code == 200, response.text
        turn = list(events(response.text))[-1][2] if body.get("stream") else response.json()
        first, *later = made = [each for each in world.sim.requests[before:] if each.purpose != "title"]
        assert [divergence(first, request) for request in later] == [None] * len(later)

        last, causes = self.declare(first, formatted, replaced)
        served = next(each for each in made if each.status == 200)
        counts = self.judge_verdict(turn["cache"], served, last, causes, bool(replaced))
        if said:
            assert f"Edition {self.edition}." in first.system_text
            told = re.findall(r"Instruction \d+\.", first.system_text + str(first.messages))
            assert told[-1:] == [self.instructions] * bool(self.instructions)

        self.counted += counts and death is None
        self.missed, self.tried, self.cold = None, False, False
        self.now = Point(
            made[-1],
            first,
            turn["id"],
            *(tuple(call["id"] for call in turn[name]) for name in ("tool_calls", "approvals")),
            replaced.before if replaced else (*now.before, *now.said, *self.added),
            said,
            self.instructions,
            formatted,
            causes=causes | replaced.causes if replaced else causes,
            earlier=replaced.earlier if replaced else now,
        )
        self.added = ()
        self.undone = set() if made[-1].answered else self.undone | causes
        return True


def test_every_request_extends_the_last_or_has_one_declared_cause(world, tmp_path, monkeypatch):
    """SEQUENCES=500 tries that many, and new ones each time."""
    monkeypatch.setattr("app.services.warming.service._WATCH_SECONDS", 0.01)
    world.sim.min_tokens = 0
    wanted = os.environ.get("SEQUENCES")
    bounds = settings(
        max_examples=int(wanted or 10),
        stateful_step_count=20,
        derandomize=not wanted,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # each step costs too much to shrink a sequence
        suppress_health_check=list(HealthCheck),
    )
    shop = SteeredServer(tmp_path / "shop", ["refund"])
    with shop.over_http() as shop.url:
        run_state_machine_as_test(lambda: Conversation(world, shop), settings=bounds)

"""Whatever happens to a conversation, each request extends the last or has exactly one declared cause.

A replica may die before any of its writes, and nothing that it has acknowledged is lost. Tools that ran
are discarded on request here; `test_any_effects.py` has the sequences that must keep them.
"""

import os
import re
from dataclasses import dataclass, field, replace
from itertools import count

import msgspec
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
from tests.support.faults import dying
from tests.support.files import document, text
from tests.support.mcp import SteeredServer
from tests.support.parity import divergence
from tests.support.world import KINDS, events, ok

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
replies = st.sampled_from(sorted(REPLIES))
deaths = st.none() | st.integers(0, 4)
"""How many more writes the replica lives to make."""
BLOCK_TOKENS = 128
"""A loss of up to this many tokens is no miss."""
FORMAT = {"type": "json_schema", "json_schema": {"schema": {"type": "object", "properties": {}}}}


@dataclass(frozen=True)
class Point:
    """What the test expects of a session at the end of a turn."""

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

    def back(self, turns):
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
        """The newest request for a summary that missed the cache, unless a turn has been answered since."""
        self.undone = set()
        """The causes of changes since the last answered request: taken back, or met by an empty reply."""

    @initialize(kind=st.sampled_from(sorted(KINDS)), for_a_page=st.booleans())
    def begin(self, kind, for_a_page):
        """With `for_a_page`, the profile declares the client's tool and names the chat."""
        toml = f'toolsets = ["shop"]\n[mcp.shop]\nurl = "{self.shop.url}"\napprove = ["refund"]\n'
        if for_a_page:
            toml = f"auto_title = true\n{toml}[client_tools.lookup]\n"
        self.start, self.titles = len(self.world.sim.requests), int(for_a_page)
        self.world.profile(kind=kind, provider="retries = 1", toml=f"{toml}[cache]\nmin_tokens = 0")
        self.edition = 0
        self.refresh()
        self.session = self.world.session(tools=[] if for_a_page else [TOOL])
        assert "refund" in ok(self.post("tools/reload"))["added"]
        self.counted = self.breaks()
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
        before, replaced = len(self.world.sim.requests), self.now if again else None
        failed = self.post(action, input="This one fails.", options=options, stream=stream, **consent)
        assert list(events(failed.text))[-1][2]["error"] if stream else failed.json()["turn_id"]
        self.forget_script()
        first, *later = self.world.sim.requests[before:]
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
            if self.lost(request) > BLOCK_TOKENS:
                self.counted += not self.was_counted(request)
                self.missed = request
        if response.status_code != 200:
            assert response.json()["code"] == "summary_failed", response.text
        elif response.json()["compacted"]:
            self.now = replace(self.now, compacted=True)

    @rule(turns=st.none() | st.integers(0, 3))
    def fork(self, turns):
        self.session = self.return_to("fork", turns, 201)["id"]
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
        if self.now.request:
            assert self.breaks() == self.counted
            self.world.settle()
            assert (
                sum(each.purpose == "title" for each in self.world.sim.requests[self.start :]) == self.titles
            )
        for turn, score in self.scores.items():
            assert ok(self.world.http.get(turn))["feedback"]["score"] == score

    def breaks(self):
        return self.world.metric("cache_breaks_total")

    def lost(self, request):
        """Return how many tokens of the last turn's request the cache held, and this one did not read."""
        last = self.now.request
        held = last.input_tokens if last.format == "chat" else last.cached_tokens + last.cache_write_tokens
        return max(min(held, request.input_tokens) - request.cached_tokens, 0)

    def was_counted(self, request):
        """Return whether a summary with the same prefix has paid for this request's break already."""
        if self.missed is None or self.missed.session_id != request.session_id:
            return False
        same_prefix = (divergence(self.missed, request) or "messages").startswith("messages")
        return same_prefix and 2 * self.lost(request) < self.lost(self.missed)

    def words(self):
        return f"Message {next(self.numbers)}. " + "More words. " * 60

    def post(self, action, **body):
        return self.world.http.post(f"/sessions/{self.session}/{action}", json=body or None)

    def forget_script(self):
        self.world.sim.responder = None
        self.world.sim._steps.clear()

    def dying(self, writes, request):
        if writes is not None:
            self.counted = 0
        return dying(self.world, writes, request)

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

    def send(self, reply, said, death=None, replaced=None, **body):
        """Take a turn, or regenerate `replaced`, and judge its requests. False if it was cut short."""
        world, now, before = self.world, self.now, len(self.world.sim.requests)
        world.sim.script(*REPLIES[reply])
        action = f"turns/{replaced.turn_id}/regenerate" if replaced else "turns"
        response = self.dying(death, lambda: self.post(action, **body))
        self.forget_script()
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
        change = last and divergence(last, first)
        assert bool(change) == bool(causes), change
        assert turn["cache"]["prefix"] == ("changed" if change else "extended" if last else "new")
        counts = bool(causes) and not self.was_counted(first)
        assert turn["cache"]["cause"] in (causes if counts else {None})
        if said:
            assert f"Edition {self.edition}." in first.system_text
            told = re.findall(r"Instruction \d+\.", first.system_text + str(first.messages))
            assert told[-1:] == [self.instructions] * bool(self.instructions)

        self.counted += counts and death is None
        self.missed = None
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


def test_every_request_extends_the_last_or_has_one_declared_cause(world, tmp_path):
    """SEQUENCES=500 tries that many, and new ones each time."""
    wanted = os.environ.get("SEQUENCES")
    bounds = settings(
        max_examples=int(wanted or 12),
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

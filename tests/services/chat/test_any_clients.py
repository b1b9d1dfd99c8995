"""Several clients on one key do anything to their histories. Each one's words carry its own marker."""

import itertools
import json
import os
import re

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from app.simulator import Reply
from tests.services.learning.steps import add
from tests.support.chat_client import SYSTEM, Client, breaks, system, user
from tests.support.parity import divergence

MARKERS = ("amber", "birch", "cedar", "daisy")
WORD = re.compile(rf"(?:{'|'.join(MARKERS)})\d+")
SOMEONE = st.sampled_from(MARKERS)
numbers = itertools.count()


def word(marker):
    return f"{marker}{next(numbers)}"


def visible(request):
    return request.system_text + json.dumps(
        [m for m in request.messages if m is request.messages[-1] or "clear_at" not in m]
    )


class Clients(RuleBasedStateMachine):
    """All open with the same greeting. Two are anonymous, one names its chat, and one has a session's id."""

    def __init__(self, world):
        super().__init__()
        self.world, self.asking, self.counted = world, None, breaks(world)
        world.sim.responder = self.respond
        names = (None, None, f"chat-{next(numbers)}", world.session())
        self.clients = {marker: Client(world, name=name) for marker, name in zip(MARKERS, names, strict=True)}
        self.last_request, self.last_sent, self.greeted, self.withdrawn = {}, {}, {}, set()
        for marker in MARKERS:
            self.send(marker, user("hi"))
            self.greeted[marker] = self.clients[marker].history[-1:]

    def respond(self, request):
        newest = json.dumps([m for m in request.messages if m.get("role") not in ("system", "developer")][-1])
        if "Remember" in newest:
            return Reply("Saving.", calls=[add(f"{self.asking}{next(numbers)} likes tea")])
        return Reply("Hello!" if 'hi"' in newest else f"Noted, {word(self.asking)}.", reasoning="Hm.")

    def send(self, marker, *messages, causes=(), rewinds=False):
        """`causes` are what the client did that may break the cache."""
        world, client = self.world, self.clients[marker]
        self.asking, start = marker, len(world.sim.requests)
        ambiguous = client.name is None and client.history[-1:] == self.greeted.get(marker)
        client.send(*messages)
        self.last_sent[marker] = (client.history[: -len(messages) - 1], messages)

        held = set(WORD.findall(client.system + json.dumps(client.history[:-1])))
        for request in (made := world.sim.requests[start:]):
            assert request.status == 200, request.error
            seen = set(WORD.findall(visible(request)))
            assert held <= seen
            assert not seen & self.withdrawn - held
            assert all(found.startswith(marker) for found in WORD.findall(request.body.decode()))
        before = self.last_request.get(marker)
        broke = before is not None and not rewinds and divergence(before, made[0]) is not None
        counted, self.counted = self.counted, breaks(world)
        if not ambiguous:  # its newest reply is that of several chats, so it is imported
            assert self.counted - counted == broke, before and divergence(before, made[0])
        self.last_request[marker] = made[-1]
        world.explain_break(made[0], *causes)

    def say_after(self, marker, cause):
        self.send(marker, user(f" {word(marker)}"), causes=[cause])

    @rule(marker=SOMEONE, remembers=st.booleans())
    def say(self, marker, remembers):
        self.send(marker, user(f"{'Remember' * remembers} {word(marker)}"))

    @rule(marker=SOMEONE, place=st.integers(0, 30))
    def edit(self, marker, place):
        history = self.clients[marker].history
        place %= len(history) - 1
        self.withdrawn |= set(WORD.findall(history[place]["content"]))
        history[place] = history[place] | {"content": f"Now {word(marker)}"}
        self.say_after(marker, "history_edit")

    @rule(marker=SOMEONE, kept=st.integers(2, 6))
    def trim(self, marker, kept):
        history = self.clients[marker].history
        del history[:-kept]
        while history[0]["role"] == "system":  # or it would be part of the prompt
            del history[0]
        if len(history) == 1:
            history.insert(0, user(word(marker)))
        self.say_after(marker, "history_edit")

    @rule(marker=SOMEONE)
    def regenerate(self, marker):
        history, messages = self.last_sent[marker]
        if history:
            self.withdrawn |= set(WORD.findall(self.clients[marker].history[-1]["content"]))
            self.clients[marker].history = list(history)
            self.send(marker, *messages, causes=["history_edit"], rewinds=True)

    @rule(marker=SOMEONE, place=st.integers(0, 30))
    def insert_a_system_message(self, marker, place):
        history = self.clients[marker].history
        history.insert(1 + place % (len(history) - 1), system(word(marker)))
        self.say_after(marker, "history_edit")

    @rule(marker=SOMEONE, lasts=st.booleans())
    def send_a_system_message(self, marker, lasts):
        self.send(marker, inline := system(word(marker)), user(word(marker)))
        if not lasts:
            self.clients[marker].history.remove(inline)
            self.withdrawn.add(inline["content"])

    @rule(marker=SOMEONE)
    def change_the_prompt(self, marker):
        """The rebuilt prompt shows the session's memory."""
        client = self.clients[marker]
        self.withdrawn |= set(WORD.findall(client.system))
        client.system = f"{SYSTEM}{' '.join([word(marker)] * 80)}"
        self.say_after(marker, "system_prompt_rebuild")


@pytest.mark.store
def test_nothing_is_dropped_nothing_crosses_and_every_break_is_counted(world, kind):
    """SEQUENCES=200 tries that many, and new ones each time."""
    thinks = 'extra = {thinking = {type = "adaptive"}}' * (kind == "anthropic")
    wanted = os.environ.get("SEQUENCES")
    world.profile(kind=kind, toml='toolsets = ["memory"]', provider=thinks)
    run_state_machine_as_test(
        lambda: Clients(world),
        settings=settings(
            max_examples=int(wanted or 4),
            stateful_step_count=30,
            derandomize=not wanted,
            deadline=None,
            database=None,
            phases=["generate"],
            suppress_health_check=list(HealthCheck),
        ),
    )

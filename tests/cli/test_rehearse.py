"""`warmprefix rehearse` shows the replies side by side, and its status says whether the version passed."""

import re

import pytest

from app.simulator import Fault, Reply
from tests.support.edits import edit, started

HOSTILE = "[red]Hi\x1b[2J\r\n::error::forged"


@pytest.fixture(autouse=True)
def brief_pauses(monkeypatch):
    monkeypatch.setattr("app.cli.client._POLL_SECONDS", (0.01,))


def test_replies_stand_side_by_side_and_no_text_leaves_its_frame(warmprefix, world, monkeypatch):
    world.sim.script(Reply("The old reply."))
    started(world, HOSTILE)
    edit(world)
    replies = {"rehearsal": Reply("The new reply."), "judge": Reply("VERDICT: TIE")}
    world.sim.responder = lambda request: replies[request.purpose]

    shown = warmprefix("rehearse", "--judge", "Which is kinder?", "--url", world.url).ok
    assert "\n1 of 1 turns, $" in shown
    assert re.search(r"The old reply\. +│ The new reply\.", shown)
    assert re.search(r"│ Input: \[red\]Hi\\x1b\[2J.*\n│ ::error::forged", shown)
    assert re.search(r"Model-labelled, by \S+: a tie.*0 worse, 1 tied.*passed", shown, re.S)

    replies["rehearsal"] = Fault(400)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ran = warmprefix("rehearse", "--summary", "--url", world.url)
    assert (ran.status, "━" in ran.err, "fails more often" in ran.err) == (1, True, True)
    assert ("forged" in ran.out, "1 of 1 turns," in ran.out) == (False, False)


def test_without_a_service_the_command_runs_the_rehearsal_and_no_other_job(warmprefix, world, monkeypatch):
    monkeypatch.setenv("TEST_KEY", world.environ["TEST_KEY"])
    world.profile(toml="[cache]\nkeep_warm_pings = 1")
    assert "no answered turn" in warmprefix("rehearse").error
    world.clock.advance(-290)  # so that a ping is due at the command's time of day
    started(world)
    edit(world)
    world.stop()

    found = warmprefix("rehearse", "--json").json
    assert (found["passed"], [pair["input"] for pair in found["data"]]) == (True, ["Hello"])
    assert [request.purpose for request in world.sim.requests] == ["turn", "rehearsal"]

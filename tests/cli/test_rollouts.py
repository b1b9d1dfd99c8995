"""The commands that take a version through its steps, and back."""

import re
from functools import partial

import httpx2
import pytest

from app.cli.client import Client
from tests.support.edits import NEW_RULE, OLD_RULE, edit, prompt_after_turn, started
from tests.support.shares import users_in
from tests.support.world import ok

STEPS = ("--steps", "50,100", "--step-turns", 2, "--step-time", 0)


@pytest.fixture
def remote(warmprefix, world):
    return lambda *arguments: warmprefix(*arguments, "--url", world.url)


@pytest.fixture
def pauses(monkeypatch):
    """What happens in each pause of a command that waits. It fails if it waits for longer."""
    events, build = [], Client.__init__
    monkeypatch.setattr(Client, "__init__", lambda *given: build(*given[:4], pause=lambda _: events.pop(0)()))
    return events


def traffic(world, users):
    def send():
        for user in users:
            world.post_turn(world.session(user=user), "Hello")
        world.settle()

    return send


def test_waiting_outlasts_a_restart_and_ends_with_the_rollout(remote, world, pauses, monkeypatch):
    started(world)
    edit(world)
    proxy = [httpx2.ConnectError("refused"), httpx2.Response(502, text="Bad Gateway")]
    forward = httpx2.HTTPTransport.handle_request

    def restart():
        def away(transport, request):
            if not proxy:
                return forward(transport, request)
            if isinstance(answer := proxy.pop(0), Exception):
                raise answer
            return answer

        monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", away)

    # Stable's users go first, since the guard's timer may end the step right after the candidate's.
    pauses += [restart, lambda: None, traffic(world, users_in(50, 100, 2) + users_in(0, 50, 2))]
    ran = remote("refresh", *STEPS, "--guard", "latency=off,cost=0.5", "--wait")
    assert (ran.status, ran.err.count("Trying again")) == (0, 1)
    told = r"Started at 50%.*Waiting at 50%.* 0 of the 2 turns.*Completed at 100%.*Failed turns +0\.0% +0\.0%"
    assert re.search(told, ran.out, re.S)
    rollout = remote("epochs", "show", 1, "--wait", "--json").json["rollout"]
    assert (rollout["state"], rollout["guard"]["latency"], rollout["guard"]["cost"]) == (
        "complete",
        None,
        0.5,
    )


def test_ctrl_c_leaves_a_rollout_running_and_its_rollback_fails_the_wait(warmprefix, remote, world, pauses):
    def interrupt():
        raise KeyboardInterrupt

    started(world)
    edit(world)
    pauses += [interrupt, partial(world.http.post, "/refresh/1/rollback")]
    assert "does not stop the rollout" in warmprefix("refresh", *STEPS[:2], "--wait").error
    [profile] = ok(world.http.get("/profiles"))["data"]
    stable, candidate = profile["stable_version"], profile["candidate"]["version"]
    assert re.search(rf"{stable} +{candidate} at 50%, epoch 1 +running at 50%", remote("profiles").ok)

    assert "was rolled back at 50%" in remote("epochs", "show", 1, "--wait").error
    shown = remote("epochs", "show", 1).ok
    assert re.search(rf"Stable now +{stable}\nCandidate now +none.*Rolled back from 50%", shown, re.S)


def test_a_rollback_says_what_it_restores_and_a_second_one_undoes_nothing(remote, world):
    session = started(world)
    assert "no refresh" in remote("rollback").error
    edit(world)
    kept = world.refresh()
    edit(world, "Rule 7: be rude.")
    regretted = world.refresh()
    world.refresh()  # to the same version, so it brings nothing that could be taken back
    world.refresh(session_id=session, version=kept["version"])

    assert f"epoch {regretted['epoch']} would restore {kept['version']}" in remote("rollback", "--dry-run").ok
    assert f"epoch {regretted['epoch']} restores {kept['version']}" in remote("rollback").ok
    assert "Nothing was changed" in remote("rollback").ok
    assert remote("rollback", regretted["epoch"]).error
    assert NEW_RULE in prompt_after_turn(world, world.session())

    assert remote("rollback", kept["epoch"], "--json").json["version"] == kept["previous_version"]
    assert OLD_RULE in prompt_after_turn(world, world.session())


def test_a_bad_option_is_named_and_records_nothing(remote, world):
    for arguments, named in (
        (("refresh", "--wait"), "--wait goes with --steps"),
        (("refresh", "--steps", "5,half,100"), "--steps: Input should be a valid number"),
        (("refresh", "--steps", "5,25"), "end with 100"),
        (("refresh", *STEPS[:2], "--step-time", "soon"), "--step-time: must be a duration"),
        (("refresh", *STEPS[:2], "--guard", "speed=1"), "--guard speed: "),
        (("refresh", *STEPS[:2], "--guard", "cost"), "--guard cost: "),
        (("rollback", 1, "--profile", "default"), "not both"),
        (("rehearse", "--max-usd", "nan"), "--max-usd: "),
    ):
        assert named in remote(*arguments).error
    assert ok(world.http.get("/refresh"))["data"] == []

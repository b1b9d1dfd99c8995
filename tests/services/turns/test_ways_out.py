"""No mistake of a client, an operator or an endpoint leaves a session stuck."""

import pytest

from app.simulator import Fault, Reply
from tests.support.world import SOUL, ok


@pytest.fixture
def two_endpoints(world):
    """A session with some history, the simulator that it sticks to, and the other."""
    second, url = world.provider()
    world.profile(url=[world.sim_url, url])
    session = world.session()
    turns = [world.turn(session, "Tell me more. " * 50)["id"] for _ in range(3)]
    return (session, turns, *((world.sim, second) if world.sim.requests else (second, world.sim)))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"provider": 'extra = { cache_control = { type = "ephemeral" } }'}, "profile.toml, line 7"),
        ({"provider": "context_window = 2000\nmax_output_tokens = 100"}, "context_window"),
    ],
)
def test_a_refresh_that_would_fail_every_turn_is_refused(world, change, named):
    session = world.session()
    world.turn(session, "one")
    world.profile(**change)

    assert named in ok(world.http.post("/refresh"), 422)["detail"]
    assert world.turn(session, "two")["cache"]["prefix"] == "extended"


def test_a_tool_that_the_provider_refuses_can_be_withdrawn(world):
    world.profile(kind="openai-compatible")
    world.sim.responder = lambda request: Fault(400) if "bad" in request.tool_names else Reply("Noted.")
    session = world.session()
    for _ in range(3):
        world.turn(session, "one", tools=[{"name": "good"}])
    world.turn(session, "two", tools=[{"name": "bad"}])
    assert ok(world.http.post(f"/sessions/{session}/compact"))["compacted"]
    assert world.post_turn(session, "three").status_code == 400
    world.expect_break("the compaction, with each set of tools", times=2)

    assert world.turn(session, "three", tools=[{"name": "good"}])["cache"]["cause"] == "compression"


def test_a_summary_request_leaves_a_dead_endpoint(world, two_endpoints):
    session, _, home, other = two_endpoints
    home.responder = lambda request: Fault(503)

    assert ok(world.http.post(f"/sessions/{session}/compact"))["compacted"]
    assert [request.purpose for request in other.requests] == ["compaction"]


def test_a_session_leaves_an_endpoint_that_keeps_cutting_its_streams(world, two_endpoints):
    session, _, home, other = two_endpoints
    home.responder = lambda request: Fault(cut=True)
    for _ in range(2):
        assert '"status":"failed"' in world.post_turn(session, "more", stream=True).text
    assert other.requests == []

    assert world.turn(session, "more", stream=True)["cache"]["cause"] == "route_change"


def test_a_fork_stays_on_the_endpoint_that_its_parent_moved_to(world, two_endpoints):
    session, turns, home, _ = two_endpoints
    home.responder = lambda request: Fault(503)
    world.turn(session, "more")
    fork, tried = (
        ok(world.http.post(f"/sessions/{session}/fork", json={"turn_id": turns[0]}), 201),
        len(home.requests),
    )

    assert world.turn(fork["id"], "again")["cache"]["cause"] is None
    assert len(home.requests) == tried


def test_rolling_one_session_back_does_not_revive_an_old_address(world):
    session = world.session()
    world.turn(session, "one")
    old = ok(world.http.get(f"/sessions/{session}"))["version"]
    new_home, url = world.provider()
    world.clock.advance(1)
    world.profile(url=url, soul="New. " + SOUL)
    world.refresh()
    world.refresh(session_id=session, version=old)
    world.turn(session, "two")

    assert new_home.requests[-1].system_text.startswith("Rule 0")


def test_an_appended_note_places_a_line_that_also_stands_elsewhere(world):
    world.profile(soul=SOUL + "# Refunds\nAllowed.\n# Exchanges\nForbidden.\n")
    session = world.session()
    world.turn(session, "one")
    world.profile(soul=SOUL + "# Refunds\nForbidden.\n# Exchanges\nForbidden.\n")
    world.refresh(mode="append")
    world.turn(session, "two")

    assert world.last.last_text.endswith(
        "> # Refunds\nThese lines no longer apply:\n> Allowed.\nThese lines now apply:\n> Forbidden."
    )


def test_a_keyed_turn_with_a_forbidden_model_makes_no_session(world):
    world.profile(toml="models = []")

    ok(world.http.post("/turns", json={"key": "chat", "input": "hi", "model": "other"}), 422)
    assert ok(world.http.get("/sessions"))["data"] == []

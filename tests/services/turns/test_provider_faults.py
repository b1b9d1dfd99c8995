"""A provider's faults cost a turn at most, never the conversation."""

import socket

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.world import events, ok


def test_retries_resend_the_same_bytes_and_obey_retry_after(world, kind):
    world.sim.script(Fault(429, headers={"retry-after": "7"}), Fault(503))
    turn = world.turn(world.session(), "hello")

    assert turn["status"] == "completed"
    assert len(world.sim.requests) == 3 and len({request.body for request in world.sim.requests}) == 1
    assert world.retry_waits[0] == 7


@pytest.mark.parametrize(
    ("fault", "status"),
    [(Fault(400, "bad image"), 400), (Fault(401), 502), (Fault(429, type="insufficient_quota"), 502)],
    ids=["rejected", "key", "quota"],
)
def test_a_permanent_error_is_not_retried_and_poisons_nothing(world, fault, status):
    world.profile(kind="openai")
    session = world.session()
    world.sim.script(fault)
    problem = ok(world.post_turn(session, "poison", context={"a": 1}), status)
    assert len(world.sim.requests) == 1

    failed = ok(world.http.get(f"/sessions/{session}/turns/{problem['turn_id']}"))
    assert (failed["status"], failed["input"], failed["context"]) == ("failed", "poison", {"a": 1})
    world.turn(session, "clean")
    assert b"poison" not in world.last.body


def test_an_outage_is_a_502_after_bounded_retries(world, kind):
    world.sim.responder = lambda request: Fault(500)
    response = world.post_turn(world.session(), "hello")

    assert (response.status_code, response.headers["content-type"]) == (502, "application/problem+json")
    assert len(world.sim.requests) == 3
    assert world.metric("turns_total", status="failed") == 1


def test_a_silent_provider_is_a_504(world):
    world.profile(provider='timeout = "50ms"\nretries = 0')
    world.sim.script(Fault(stall=600))

    assert ok(world.post_turn(world.session(), "hello"), 504)["code"] == "provider_timeout"


def test_a_provider_that_stops_reading_a_large_request_is_a_504(world):
    image = {"type": "image", "url": "data:image/png;base64," + "AAAA" * 1_200_000}
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        world.profile(
            url=f"http://127.0.0.1:{deaf.getsockname()[1]}", provider='timeout = "50ms"\nretries = 0'
        )
        assert ok(world.post_turn(world.session(), [image] * 2), 504)["code"] == "provider_timeout"


@pytest.mark.parametrize("how", ["cut", "in_stream"])
def test_a_stream_that_breaks_after_output_fails_and_is_not_retried(world, kind, how):
    session = world.session(tools=[{"name": "send"}])
    world.sim.script(Fault(partial=Reply("Half an ans", calls=[Call("send")]), **{how: True}))
    received = list(events(world.post_turn(session, "hello", stream=True).text))

    _, name, turn = received[-1]
    assert (name, turn["status"], turn["tool_calls"]) == ("turn.finished", "failed", [])
    assert set(turn["usage"].values()) == {None}
    assert "tool.call" not in [name for _, name, _ in received]
    assert len(world.sim.requests) == 1
    assert world.messages(session) == []
    world.turn(session, "again")


def test_a_new_key_variable_follows_the_profile_with_no_rebuild(world):
    world.environ["NEW_KEY"] = "sk-new"
    session = world.session()
    world.turn(session, "one")
    path = world.home / "profiles/default/profile.toml"
    path.write_text(path.read_text().replace("TEST_KEY", "NEW_KEY"))
    world.refresh(mode="new_sessions")

    assert world.turn(session, "two")["cache"]["rebuilt"] is False
    assert world.last.headers["x-api-key"] == "sk-new"

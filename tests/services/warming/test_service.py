"""A warming beside turns, limits and failures."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from app.simulator import Fault, Reply
from tests.support.chat_client import Client, user
from tests.support.faults import begin, finished, hold_up, refused
from tests.support.scenes import SUMMARY, WEATHER, filler, summary_requests, talk, window
from tests.support.world import SOUL, ok, until

pytestmark = pytest.mark.store


def post(replica, session, headers=None, **body):
    return replica.http.post(f"/sessions/{session}/warm", json=body, headers=headers)


@contextmanager
def held_up(world, session, **body):
    """Yield a warming that the provider has begun, and the gate that lets it end."""
    gate, before = threading.Event(), len(world.sim.requests)
    world.sim.script(Reply(gate=gate))
    with ThreadPoolExecutor() as pool:
        warming = pool.submit(post, world, session, **body)
        try:
            until(lambda: len(world.sim.requests) > before and world.last.status)
            yield warming, gate
        finally:
            gate.set()


def test_a_turn_waits_for_the_warming_on_any_replica_and_reads_its_cache(world):
    session, other = world.session(), world.replica()
    with held_up(world, session) as (warming, gate):
        assert other.warm(session)["reason"] == "busy"
        unasked = {"tool_results": [{"id": "call_1", "content": "Done."}], "stream": True}
        assert other.post_turn(session, **unasked).status_code == 422
        address = begin(other, session, "Hello", on_busy="reject")
        assert len(world.sim.requests) == 1
        gate.set()
        written = ok(warming.result())["usage"]["cache_write_tokens"]
    assert finished(other, address)["usage"]["cached_tokens"] == written > 1700
    assert len(ok(world.http.get(f"/sessions/{session}/turns"))["data"]) == 1, "a refusal leaves no trace"

    address, gate = hold_up(world, session)
    assert other.warm(session)["reason"] == "busy"
    gate.set()
    finished(world, address)


def test_it_goes_on_when_its_caller_hangs_up(world):
    session, gate = world.session(), threading.Event()
    world.sim.script(Reply(gate=gate))
    with suppress(httpx.ReadTimeout):
        world.http.post(f"/sessions/{session}/warm", timeout=httpx.Timeout(20, read=0.05))
    until(lambda: world.sim.requests)
    gate.set()
    until(lambda: world.metric("warmings_total", result="warmed"))
    assert world.warm(session)["reason"] == "already_warm"


def test_one_that_hangs_gives_way_to_a_turn_a_deletion_and_a_shutdown(world):
    with held_up(world, session := world.session(), model="claude-opus-5-5") as (warming, _):
        address = begin(world, session, "Hello")
        world.clock.advance(61)
        assert finished(world, address)["model"] == "claude-sonnet-5-5"
        assert ok(warming.result())["reason"] == "busy"
    world.expect_break("the model that was taken back", counted=False)

    with held_up(world, session := world.session()) as (warming, _):
        ok(world.http.delete(f"/sessions/{session}"), 204)
        assert not ok(warming.result())["warmed"]

    with held_up(world, world.session()) as (warming, _):
        world.run(world.services.drain())
        assert refused(warming.result(), 503) == "shutting_down"


def test_its_lease_is_short_so_that_a_dead_replica_keeps_no_turn_waiting(world):
    with held_up(world, world.session()):
        [(left,)] = world.sql("SELECT expires_at - NOW() FROM holds")
        assert left <= 5 < world.services.settings.lease_seconds


def test_a_failure_is_not_retried_and_leaves_the_break_to_the_turn(world, caplog):
    world.turn(session := world.session(), "Hello")
    world.write("SOUL.md", f"Changed.\n{SOUL}")
    world.refresh()
    world.sim.script(Fault(529))
    assert post(world, session).status_code >= 500
    assert "warming failed (provider_" in caplog.text
    assert (world.warm(session)["reason"], len(world.sim.requests)) == ("too_soon", 2)
    assert world.turn(session, "Go on.")["cache"]["cause"] == "system_prompt_rebuild"
    assert world.metric("cache_breaks_total") == world.metric("warmings_total", result="failed") == 1
    world.expect_break("the refresh", purpose="warm", counted=False)


def test_a_model_that_has_not_read_the_prompt_does_not_stay(world):
    world.profile(kind="openrouter")
    world.turn(session := world.session(), "Hello")
    world.sim.script(Fault(404, "There is no such model."))
    assert post(world, session, model="anthropic/claude-opus-5.5").status_code >= 400
    world.clock.advance(31)
    assert world.warm(session, model="someone/misspelled")["reason"] == "unknown_cache"
    assert world.turn(session, "Go on.")["cache"]["cause"] is None
    world.expect_break("the other model", purpose="warm", counted=False)


def test_a_failure_takes_back_the_new_tools_and_keeps_the_summary_that_was_paid_for(world):
    window(world, 5000)
    talk(world, session := world.session(), 5, 300)
    world.sim.script(Reply(SUMMARY), Fault(529))
    assert post(world, session, input=filler("Go on.", 400), tools=[WEATHER]).status_code >= 500
    assert world.turn(session, filler("Go on.", 400))["cache"]["cause"] == "compression"
    assert (len(summary_requests(world)), world.last.tool_names) == (1, [])
    world.expect_break("the compaction", purpose="warm", counted=False)
    world.expect_break("the compaction")


def test_budgets_cover_it_and_it_leaves_the_last_dollars_to_the_turn(world):
    world.profile(toml="[budget]\nsession_usd = 0.004")
    session = world.session()
    assert "kept for turns" in ok(post(world, session), 429)["detail"]
    assert not world.sim.requests
    world.turn(session, "Hello")
    world.clock.advance(3600)
    assert refused(post(world, session), 402) == "budget_exceeded"
    assert [world.metric("warmings_total", result=each) for each in ("refused", "failed")] == [2, 0]


def test_a_browser_has_a_rate_of_its_own_and_reads_no_figures(world):
    world.settings["api_keys"] = "shop:key-of-the-shop-0123456789"
    world.profile(toml="[users]\nturns_per_minute = 2")
    world.http.headers["Authorization"] = "Bearer key-of-the-shop-0123456789"
    sessions = [world.session(user="sam") for _ in range(3)]
    first, second, third = (
        {"Authorization": "Bearer " + ok(world.http.post(f"/sessions/{each}/tokens"), 201)["token"]}
        for each in sessions
    )
    assert ok(post(world, sessions[0], first, input="Hel")) == {
        "session_id": sessions[0],
        "warmed": True,
        "reason": None,
    }
    assert {ok(post(world, sessions[0], first))["reason"] for _ in range(3)} == {"already_warm"}
    assert refused(post(world, sessions[1], second, model="claude-opus-5-5"), 403) == "token_not_allowed"
    assert ok(post(world, sessions[1], second))["warmed"]
    assert ok(post(world, sessions[2], third), 429)["limit"] == "warmings_per_minute"
    ok(world.post_turn(sessions[2], "Hello", third))
    assert refused(post(world, sessions[0], third), 401) == "invalid_token"

    world.turn(sessions[2], "From the backend.", options={"reasoning_effort": "low"})
    world.sql("DELETE FROM admissions")
    assert ok(post(world, sessions[2], third))["warmed"] and "output_config" not in world.last.json
    world.expect_break("the backend's option")
    world.expect_break("a browser's turn has none", purpose="warm")

    ok(world.http.post(f"/sessions/{sessions[1]}/end"))
    assert refused(post(world, sessions[1]), 409) == "session_ended"


def test_an_edited_chat_on_v1_that_arrives_during_a_warming_is_answered(world):
    chat = Client(world, name="chat-1").say("Hello", "Go on")
    world.clock.advance(3600)
    chat.history[0] = user("Hello, edited")
    with ThreadPoolExecutor() as pool:
        with held_up(world, chat.session):
            reply = pool.submit(chat.post, user("And on"))
            until(lambda: len(world.sql("SELECT id FROM holds")) == 2)
        ok(reply.result())
    assert b"Hello, edited" in world.last.body

"""Each person gets so many turns in any minute, wherever they send them, and a refusal changes nothing."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Reply
from tests.routers.http.test_tokens import bearer, signed_in
from tests.support.scenes import WEATHER, calling, results
from tests.support.ui_page import Page, said
from tests.support.world import ok, until


def limit(world, turns):
    world.profile(soul="Answer.", toml=f"[users]\nturns_per_minute = {turns}")


def wait_after(response):
    """Return the seconds that a refusal asks for."""
    assert ok(response, 429)["code"] == "rate_limited"
    return int(response.headers["retry-after"])


@pytest.mark.store
def test_the_window_slides_and_nothing_that_a_person_does_gives_a_turn_back(locked):
    limit(locked, 3)
    locked.profile("other", soul="Answer.")
    ann = signed_in(locked)
    for pause in (20, 20, 0.5):
        session = ok(locked.http.post("/sessions", headers=ann), 201)["id"]
        locked.turn(session, "Hello", headers=ann)
        ok(locked.http.delete(f"/sessions/{session}", headers=ann), 204)
        locked.clock.advance(pause)

    session = locked.session(user="ann")
    for headers in (ann, signed_in(locked), bearer(locked, session)):
        assert wait_after(refused := locked.post_turn(session, "More", headers)) == 20
    assert refused.json()["detail"] == "You are sending messages too quickly. Try again in 20 seconds."
    assert locked.metric("limit_refusals_total", limit="turns_per_minute", profile="default") == 3

    locked.turn(session, "The application is not limited.")
    for user, key, profile in (
        ("bob", "acme-key", "default"),
        ("ann", "rival-key", "default"),
        ("ann", "acme-key", "other"),
    ):
        other = signed_in(locked, user, key, profile=profile)
        locked.turn(ok(locked.http.post("/sessions", headers=other), 201)["id"], "Hello", headers=other)

    locked.clock.advance(19)
    assert wait_after(locked.post_turn(session, "More", ann)) == 1
    locked.clock.advance(0.5)
    locked.turn(session, "More", headers=ann)
    assert wait_after(locked.post_turn(session, "More", ann)) == 20

    limit(locked, 4)
    ok(locked.http.post("/refresh", headers={"authorization": "Bearer admin-key"}))
    locked.run(locked.services.eraser.erase_old_counts())
    locked.turn(session, "More", headers=ann)
    assert wait_after(locked.post_turn(session, "More", ann)) == 20

    assert "ann" not in repr(locked.sql("SELECT account FROM admissions"))
    locked.clock.advance(121)
    locked.run(locked.services.eraser.erase_old_counts())
    assert locked.sql("SELECT * FROM admissions") == []


@pytest.mark.store
def test_two_replicas_together_admit_exactly_the_default_rate_of_turns_and_of_sessions(locked):
    locked.profile(soul="Answer.")
    replicas, ann = (locked, locked.replica()), signed_in(locked)

    def at_once(send, items):
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(lambda each: send(replicas[each[0] % 2], each[1]), enumerate(items)))

    created = at_once(lambda replica, _: replica.http.post("/sessions", headers=ann), range(66))
    assert Counter(response.status_code for response in created) == {201: 60, 429: 6}
    sessions = [response.json()["id"] for response in created if response.is_success]
    assert locked.sql("SELECT COUNT(*) FROM sessions") == [(60,)]

    sent = at_once(lambda replica, session: replica.post_turn(session, "Hello", ann), sessions[:45])
    assert Counter(response.status_code for response in sent) == {200: 30, 429: 15}
    assert (len(locked.sim.requests), locked.sql("SELECT COUNT(*) FROM turns")) == (30, [(30,)])


@pytest.mark.store
def test_only_what_starts_a_turn_counts_and_a_refusal_disturbs_nothing(locked):
    limit(locked, 3)
    session, gate = locked.session(tools=[WEATHER]), threading.Event()
    token = bearer(locked, session)
    once = token | {"idempotency-key": "first"}

    first = locked.turn(session, "Hello", headers=once)
    for _ in range(3):
        assert locked.turn(session, "Hello", headers=once)["id"] == first["id"]
        ok(locked.post_turn(session, None, token, tool_results=[{"id": "none", "content": ""}]), 422)
    ok(locked.http.post(f"/sessions/{session}/turns/{first['id']}/regenerate", headers=token))

    locked.sim.script(Reply(calls=calling("weather").calls, gate=gate))
    with ThreadPoolExecutor() as pool:
        try:
            running = pool.submit(locked.turn, session, "Will it rain?", headers=token)
            until(lambda: len(locked.sim.requests) == 3)
            assert wait_after(locked.post_turn(session, "Stop", token, on_busy="interrupt")) == 60
        finally:
            gate.set()
    assert running.result()["status"] == "requires_action"
    assert locked.turn(session, "Hello", headers=once)["id"] == first["id"]

    answers = results(running.result(), "Sunshine")
    assert wait_after(locked.post_turn(session, None, token, tool_results=answers)) == 60
    assert len(ok(locked.http.get(f"/sessions/{session}/turns"))["data"]) == 3
    locked.turn(stranger := locked.session(), "Another visitor", headers=bearer(locked, stranger))
    locked.clock.advance(60)
    locked.turn(session, tool_results=answers, headers=token)
    assert b"Sunshine" in locked.last.body


@pytest.mark.store
def test_a_pages_refused_request_leaves_no_chat_and_stops_no_reply(world):
    world.profile(kind="openai-compatible", soul="Answer.", toml="[users]\nturns_per_minute = 1")
    page, gate = Page(world, headers=signed_in(world)), threading.Event()
    link = {"type": "file", "mediaType": "application/pdf", "url": "https://shop.example/terms.pdf"}
    assert ok(page.post([said("Read this", link)]), 422)["code"] == "unsupported_attachment"
    assert world.sql("SELECT id FROM sessions UNION ALL SELECT account FROM admissions WHERE at > 0") == []

    world.sim.script(Reply("At last.", gate=gate))
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(page.send, "Hello")
            until(lambda: world.sim.requests)
            assert wait_after(page.post(page.messages[:1], trigger="regenerate-message")) == 60
        finally:
            gate.set()
    assert page.reloaded().texts == ["Hello", "At last."]

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.services.sessions.service import Sessions
from app.simulator import Fault
from tests.routers.http.test_tokens import signed_in
from tests.support.ui_page import Page
from tests.support.world import ok

DAY = 24 * 3600


def listed(world, headers=None, order="created"):
    found = ok(world.http.get("/sessions", params={"order": order}, headers=headers))["data"]
    return sorted(each["chat_id"] or each["key"] for each in found)


def stored(world):
    return sorted(name for (name,) in world.sql("SELECT coalesce(chat_id, key) FROM sessions"))


def test_a_page_warms_a_chat_that_has_not_begun(world, issuer):
    world.profile(toml=issuer.users_table())
    world.settings |= {"api_keys": "acme:acme-key", "cors_origins": ("https://shop.example",)}
    world.http.headers["authorization"] = "Bearer acme-key"
    origin = {"origin": "https://shop.example"}
    callers = [(signed_in(world, "ann"), {}), (issuer.headers("bob"), {}), ({}, {"user": "cy"})]
    for headers, params in callers:
        page = Page(world, headers=headers | origin, **params)
        response = page.warm(input="Where", model="ignored")
        session = response.json()["session_id"]
        assert response.json() == {"session_id": session, "warmed": True, "reason": None}
        assert response.headers["access-control-allow-origin"] == origin["origin"]
        warming = world.last
        assert (ok(page.get("messages")), page.resume(), page.stop()) == ([], False, None)
        assert ok(page.warm())["reason"] == "already_warm"

        page.send("Where is it?")
        page.check()
        assert (warming.purpose, world.last.session_id) == ("warm", session)
        assert world.last.cached_tokens > 0.8 * warming.input_tokens

    asks = origin | {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    for path in ("/ai-sdk/default/chat/warm", f"/sessions/{session}/warm"):
        assert world.http.options(path, headers=asks).status_code == 200


@pytest.mark.store
def test_what_was_only_warmed_is_hidden_and_then_erased(world):
    ann = signed_in(world, "ann")
    for chat in ("left", "used"):
        ok(Page(world, chat, ann).warm())
    keys = {key: ok(world.http.post("/warm", json={"key": key})) for key in ("key left", "key used", "staff")}
    ok(Page(world, "bob's", user="bob").warm())
    assert listed(world) == listed(world, ann, "activity") == []

    Page(world, "used", ann).send("Hello")
    ok(world.http.post("/turns", json={"key": "key used", "input": "Hello"}))
    note = {"role": "user", "text": "Called us."}
    ok(world.http.post(f"/sessions/{keys['staff']['session_id']}/messages", json=note), 201)
    ok(world.http.delete("/users/bob"), 204)
    assert listed(world, ann, "activity") == ["used"]
    assert listed(world) == ["key used", "staff", "used"]

    world.clock.advance(DAY - 1)
    world.settle()
    assert stored(world) == ["key left", "key used", "left", "staff", "used"]
    world.clock.advance(1)
    world.settle()
    assert stored(world) == listed(world) == ["key used", "staff", "used"]
    assert world.sql("SELECT kind FROM jobs") == []


def test_a_refused_warming_leaves_no_session_and_keeps_no_chat_from_starting(world):
    world.profile(toml="[users]\nturns_per_minute = 1")
    ann = signed_in(world, "ann")
    world.sim.script(Fault(500, "Down."))
    ok(Page(world, "failed", ann).warm(), 502)
    assert ok(Page(world, "failed", ann).warm())["reason"] == "too_soon"

    assert ok(Page(world, "refused", ann).warm(), 429)["code"] == "rate_limited"
    assert stored(world) == ["failed"]
    assert len(world.sql("SELECT 1 FROM admissions WHERE at > 0")) == 1
    assert Page(world, "refused", ann).send("Hello") is None


@pytest.mark.store
def test_requests_that_all_find_no_chat_end_with_one(world, monkeypatch):
    page, real, all_there = Page(world), Sessions.draft, threading.Barrier(3, timeout=30)

    async def draft(*given):
        await asyncio.to_thread(all_there.wait)
        return await real(*given)

    monkeypatch.setattr(Sessions, "draft", draft)
    with ThreadPoolExecutor(3) as pool:
        *warmings, sent = pool.submit(page.warm), pool.submit(page.warm), pool.submit(page.send, "Hello")

    assert sent.result() is None
    page.check()
    assert world.sql("SELECT id FROM sessions") == [
        *{(ok(each.result())["session_id"],) for each in warmings}
    ]

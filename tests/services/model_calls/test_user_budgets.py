"""Each person has a budget for the day, which nothing gives back and nobody else can take."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Reply
from app.values.budgets import Account, Period, Scope
from tests.routers.http.test_tokens import bearer, signed_in
from tests.services.learning import steps
from tests.services.model_calls.test_budgets import DIME, FLAT_PRICES
from tests.services.relay.test_background import DONE, PATH, QUEUED
from tests.support.chat_client import Client, user
from tests.support.idle import VISIT, long_session, pause, purposes
from tests.support.relay import Agent, Canned, RawProvider, booked, relay_profile
from tests.support.ui_page import Page, said
from tests.support.world import ok, until

UNTIL_MIDNIGHT = 14.5 * 3600 - 1


def budget(world, caps, **more):
    relay_profile(world, toml=f"{FLAT_PRICES}\n[budget]\n{caps}", soul="Answer.", **more)


def relayed(world, name):
    agent = Agent(world, "messages", system="Answer.", tools=())
    agent.headers["x-warmprefix-user"] = name
    agent.history.append({"role": "user", "content": "Hello"})
    return agent.post()


@pytest.mark.store
def test_a_users_day_counts_on_every_way_in_and_erasure_gives_none_back(locked):
    budget(locked, "user_daily_usd = 0.45")
    locked.sim.responder = lambda request: DIME
    other, ann, session = locked.replica(), signed_in(locked), locked.session(user="ann")

    other.turn(session, "Hello", headers=ann)
    fork = ok(locked.http.post(f"/sessions/{session}/fork"), 201)["id"]
    locked.turn(fork, "More")
    ok(Client(locked, system=None).post(user("Hello"), user="ann"))
    ok(relayed(locked, "ann"))
    ok(locked.http.delete(f"/sessions/{session}", headers=ann), 204)
    locked.turn(fork, "The last word", headers=ann)
    ok(locked.http.delete("/users/ann"), 204)

    ann, session = signed_in(locked), locked.session(user="ann")
    ways = (
        browsers := other.post_turn(session, "Hello", ann),
        keys := locked.post_turn(session, "Hello"),
        Client(locked, system=None).post(user("Hello"), user="ann"),
        relayed(locked, "ann"),
        streamed := locked.post_turn(session, "Hello", ann, stream=True),
        Page(locked, headers=ann).post([said("Hello")]),
    )
    assert [
        each["id"] for each in ok(locked.http.get("/sessions", headers=ann))["data"] if each["chat_id"]
    ] == []
    assert {(way.status_code, int(way.headers["retry-after"])) for way in ways} == {(402, UNTIL_MIDNIGHT)}
    assert len(locked.sim.requests) == 5
    assert "$0.45" in keys.json()["detail"] and "$" not in browsers.text
    for error in (browsers.json(), streamed.json()):
        assert (error["code"], error["limit"]) == ("budget_exceeded", "user_daily_usd")
        assert "your limit of use for today" in error["detail"] and "midnight UTC" in error["detail"]
    assert locked.metric("limit_refusals_total", limit="user_daily_usd") == 5

    locked.turn(locked.session(user="bob"), "Hello")
    locked.turn(
        ok(
            locked.http.post(
                "/sessions", json={"user": "ann"}, headers=(rival := {"authorization": "Bearer rival-key"})
            ),
            201,
        )["id"],
        "Hello",
        headers=rival,
    )
    locked.clock.advance(UNTIL_MIDNIGHT - 1)
    locked.run(locked.services.eraser.erase_old_counts())
    ok(locked.post_turn(session, "Hello"), 402)
    locked.clock.advance(62)
    locked.turn(session, "Good morning")
    locked.run(locked.services.eraser.erase_old_counts())
    [(account, usd)] = locked.sql("SELECT account, usd FROM spending")
    assert "ann" not in account and usd == pytest.approx(0.1, abs=0.001)


@pytest.mark.store
def test_a_new_cap_counts_the_day_so_far_and_a_session_with_a_token_stands_for_its_visitor(world):
    budget(world, "")
    world.sim.responder = lambda request: DIME
    sessions = {
        "ann": world.session(user="ann"),
        "bob": world.session(user="bob"),
        "job": world.session(),
        "visitor": world.session(),
    }
    world.turn(sessions["bob"], "Yesterday")
    world.clock.advance(86_400)
    token = bearer(world, sessions["visitor"])
    for name in ("ann", "job", "visitor"):
        world.turn(sessions[name], "Today")

    budget(world, "user_daily_usd = 0.1")
    world.refresh()
    ok(world.post_turn(world.session(user="ann"), "Hello"), 402)
    ok(world.post_turn(sessions["visitor"], "Hello", token), 402)
    for name in ("bob", "job", "job"):
        world.turn(sessions[name], "Hello")
    world.turn(another := world.session(), "Hello", headers=bearer(world, another))
    ok(world.http.post(f"/sessions/{sessions['ann']}/compact"), 402)


def test_one_persons_parallel_or_huge_requests_leave_the_tenants_budget_to_others(world):
    budget(world, "user_daily_usd = 0.1\ndaily_usd = 0.5", provider="context_window = 200000")
    gate, nickel = threading.Event(), "word " * 3400

    refused = ok(world.post_turn(world.session(user="ann"), nickel * 6), 402)
    assert (refused["limit"], "Send less" in refused["detail"]) == ("user_daily_usd", True)

    world.sim.script(*[Reply("Read it.", gate=gate)] * 2)
    with ThreadPoolExecutor(12) as pool:
        try:
            sent = [pool.submit(world.post_turn, world.session(user="ann"), nickel) for _ in range(12)]
            until(lambda: sum(each.done() for each in sent) + len(world.sim.requests) == 12)
            world.turn(world.session(user="bob"), nickel * 3)
        finally:
            gate.set()
    assert sorted(each.result().status_code for each in sent) == [200] * 2 + [429] * 10


def test_a_relayed_call_whose_session_is_erased_meanwhile_still_counts(world):
    budget(world, "user_daily_usd = 0.15")
    gate, agent = threading.Event(), Agent(world, "messages", system="Answer.", tools=())
    agent.headers["x-warmprefix-user"] = "ann"
    world.sim.script(DIME, Reply("Done.", usage=DIME.usage, gate=gate))
    agent.say("Hello")
    with ThreadPoolExecutor() as pool:
        try:
            sending = pool.submit(agent.say, "More")
            until(lambda: len(world.sim.requests) == 2)
            ok(world.http.delete(f"/sessions/{agent.sessions[0]}"), 204)
        finally:
            gate.set()
    sending.result()
    ok(relayed(world, "ann"), 402)


def test_a_ping_and_the_result_of_a_background_call_are_charged_to_their_user(world, loop, request):
    def charged():
        [(usd,)] = world.sql("SELECT usd FROM spending")
        assert usd == pytest.approx(sum(booked(world, "cost_usd")))
        return usd

    provider, caps = RawProvider(loop), f"{FLAT_PRICES}\n[budget]\nuser_daily_usd = 5"
    request.addfinalizer(provider.stop)
    world.profile(toml=f"[cache]\nkeep_warm_pings = 1\n{caps}")
    world.turn(world.session(user="ann"), "Hello")
    world.clock.advance(VISIT)
    world.settle()
    assert booked(world, "purpose") == ["turn", "keep_warm"]
    before = charged()

    relay_profile(world, "responses", url=provider.url, toml=caps)
    provider.reply = Canned([json.dumps(QUEUED).encode()])
    ok(world.http.post(PATH, json={"model": "gpt-6.1-sol", "background": True, "input": "Hi", "user": "ann"}))
    provider.reply = Canned([json.dumps(DONE).encode()])
    ok(world.http.get(f"{PATH}/resp_1"))
    assert charged() == pytest.approx(before + 0.153)


def test_titles_reviews_and_summaries_are_charged_to_their_user_and_stop_at_the_cap(world):
    more = '[cache]\nlifetime = "5m"\n[compaction]\nwhen_idle = 4000\n[budget]\nuser_daily_usd = 5'
    world.profile(toml=f"auto_title = true\n{steps.LEARNS}{more}", provider="max_output_tokens = 600")
    session = long_session(world, user="ann")
    steps.start_review(world, session)
    world.settle()
    pause(world, VISIT)
    assert set(booked(world, "purpose")) == {"turn", "title", "review", "idle_summary"}
    assert world.sql("SELECT usd FROM spending") == [(pytest.approx(sum(booked(world, "cost_usd"))),)]

    long_session(world, user="ann")
    world.settle()
    world.sim.script(Reply("Read it.", usage={"input": 0, "cached": 0, "output": 1_000_000}))
    before = len(world.sim.requests)
    world.turn(session := world.session(user="ann"), "Hello")
    steps.start_review(world, session)
    world.settle()
    pause(world, VISIT)
    assert purposes(world.sim.requests[before:]) == ["turn"]
    assert not ok(world.http.get(f"/sessions/{session}"))["title_pending"]


def test_the_accounts_of_tenants_and_sessions_keep_their_stored_ids():
    accounts = (
        Account(Scope("acme", "default"), Period(0.0, 86_400.0)),
        Account(Scope("acme", lineage="ses_1")),
    )
    assert [account.id for account in accounts] == [
        "8d21a560c0354a7d8d49f23d5f7a2022",
        "d738cfc5e56f2c3983ac43a9e744b675",
    ]

"""No call escapes a budget: not many at once, an unpriced model, an erased fork or a replica that dies."""

import asyncio
import base64
import threading
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

import aiohttp
import pytest

from app.simulator import Fault, Reply
from app.store import spending
from tests.services.learning.steps import LEARNS, start_review
from tests.support.chat_client import Client, user
from tests.support.idle import VISIT, long_session
from tests.support.relay import Agent, booked, relay_profile
from tests.support.world import ok, until

PRICES = "[prices]\ninput = 3.0\ncached = 0.3\ncache_write = 3.75\noutput = 15.0"
FLAT_PRICES = "[prices]\ninput = 3.0\noutput = 15.0"
DIME = Reply("Done.", usage={"input": 0, "cached": 0, "write": 0, "output": 6667})
MESSAGES = "/relay/default/v1/messages"


def spent(world):
    return ok(world.http.get("/usage"))["total"]["cost_usd"]


def reservations(world):
    return world.sql("SELECT COUNT(*) FROM reservations")[0][0]


@pytest.mark.store
def test_200_calls_on_two_replicas_pass_a_cap_by_at_most_their_output_and_one_input(world, record_property):
    cap, gate = 1.0, threading.Event()
    relay_profile(world, toml=f"{FLAT_PRICES}\n[budget]\ndaily_usd = {cap}", soul="Answer.")
    replicas, requests = (world, world.replica()), []
    for number in range(200):
        url, text = replicas[number % 2].url, f"Table {number}. " + "1 7 " * 4000
        if number % 10 < 2:
            requests.append((f"{url}/sessions/{world.session()}/turns", {"input": text}))
        else:
            agent = Agent(world, "messages", system="Answer.", tools=())
            agent.history.append({"role": "user", "content": text})
            requests.append((url + MESSAGES, agent.body()))
    # Real tokenizers make a token of each digit and each space, which is four times the estimate.
    world.sim.script(*[Reply("Read it.", usage={"input": 16_000, "output": 45}, gate=gate)] * 200)
    answers = []

    async def send_all():
        async def send(url, body):
            async with http.post(url, json=body, headers=agent.headers) as response:
                answers.append((response.status, response.headers.get("retry-after")))
                await response.read()

        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            await asyncio.gather(*[send(*request) for request in requests])

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(asyncio.run, send_all())
        try:
            until(lambda: len(answers) + len(world.sim.requests) == 200, 60)
        finally:
            gate.set()
        sending.result()

    served, outputs = len(world.sim.requests), [tokens * 15e-6 for tokens in booked(world, "output_tokens")]
    one_input = max(request.cost_usd for request in world.sim.requests) - max(outputs)
    record_property("figures", (served, world.sim.bill, sum(outputs), one_input))
    assert Counter(answers) == {(200, None): served, (429, "10"): 200 - served}
    assert cap - one_input < world.sim.bill <= cap + sum(outputs) + one_input
    assert spent(world) == pytest.approx(world.sim.bill)
    assert reservations(world) == 0


def held_for(world, send):
    """Return the dollars that are reserved while the provider works on the request that `send` causes."""
    gate, before = threading.Event(), len(world.sim.requests)
    world.sim.script(Reply("Noted.", gate=gate))
    with ThreadPoolExecutor() as pool:
        try:
            sending = pool.submit(send)
            until(lambda: len(world.sim.requests) > before and world.last.status)
            [(usd,)] = world.sql("SELECT usd FROM reservations")
        finally:
            gate.set()
        sending.result()
    world.settle()
    assert reservations(world) == 0
    return usd


def test_counted_tokens_are_reserved_as_counted_and_the_rest_by_their_bytes(world):
    toml = f"{FLAT_PRICES}\n[budget]\ndaily_usd = 5"
    relay_profile(world, toml=toml, soul="Answer.", provider="context_window = 200000")
    session, agent = world.session(), Agent(world, "messages", system="Answer.", tools=())

    def pdf(size):
        data = base64.b64encode(b"%PDF-1.7\n" + bytes(size * 3 // 4)).decode()
        source = {"type": "base64", "media_type": "application/pdf", "data": data}
        native = {"type": "document", "url": f"data:application/pdf;base64,{data}"}
        return [native], [{"type": "document", "source": source}]

    def relay(content):
        agent.history.append({"role": "user", "content": content})
        agent.send()

    for way, send in enumerate((lambda content: world.turn(session, content), relay)):
        counted = 0
        for content, size in (("word " * 4000, 20_000), (pdf(80_000)[way], 86_400), ("More", 0)):
            tokens = held_for(world, partial(send, content)) / 3e-6
            assert counted + size <= tokens < counted + size + 1000
            counted = world.last.input_tokens
        assert held_for(world, partial(send, pdf(400_000)[way])) == pytest.approx(200_000 * 3e-6)


@pytest.mark.parametrize("purpose", ["keep_warm", "idle_summary", "review"])
def test_background_work_reserves_its_prompt_and_a_review_leaves_the_last_of_a_budget(world, purpose):
    def cap(usd):
        cache = "keep_warm_pings = 1" * (purpose == "keep_warm")
        summaries = "[compaction]\nwhen_idle = 2000\n" * (purpose == "idle_summary")
        world.profile(toml=f"{LEARNS}[cache]\n{cache}\n{PRICES}\n{summaries}[budget]\nsession_usd = {usd}")
        world.refresh()

    def work():
        start_review(world, session) if purpose == "review" else world.clock.advance(VISIT)

    cap(5)
    session = long_session(world, turns=4)
    uncached = world.last.input_tokens * 3.75e-6
    assert uncached <= held_for(world, work) < 2 * uncached
    assert booked(world, "purpose")[-1] == purpose

    cap(spent(world) + uncached / 2)
    world.turn(session, "Go on")
    work()
    world.settle()
    assert world.last.purpose == ("turn" if purpose == "review" else purpose)
    world.turn(session, "The last word")


def test_a_relayed_ping_reserves_the_tokens_that_the_provider_counted(world):
    relay_profile(world, toml=f"[cache]\nkeep_warm_pings = 1\n{PRICES}\n[budget]\ndaily_usd = 5")
    world.sim.script(Reply(usage={"input": 100_000, "write": 100_000}))
    Agent(world, "messages").say("Hello")
    assert held_for(world, lambda: world.clock.advance(VISIT)) == pytest.approx(0.375)


@pytest.mark.store
def test_a_lost_replicas_call_is_booked_by_another_and_replaced_if_it_comes_back(world):
    world.profile(toml="[budget]\ndaily_usd = 0.001\nsession_usd = 5")
    other, session, gate = world.replica(), world.session(), threading.Event()
    world.sim.script(Reply("Late. " * 100, gate=gate))

    def sweep():
        for _ in range(2):
            other.run(other.services.ledger.catch_up())

    with ThreadPoolExecutor() as pool:
        try:
            turn = pool.submit(world.turn, session, "Hello")
            until(lambda: world.sim.bill)
            world.sql("UPDATE reservations SET expires_at = 0")
            world.run(world.services.ledger.catch_up())  # a live replica renews them
            sweep()
            assert ok(other.post_turn(other.session(), "Me too"), 429)["code"] == "budget_reserved"

            world.sql("UPDATE reservations SET expires_at = 0")
            sweep()
            assert (reservations(world), booked(world, "estimated")) == (0, [1])
            assert spent(world) == pytest.approx(world.sim.bill, rel=0.2)
            assert ok(other.post_turn(other.session(), "Me too"), 402)["code"] == "budget_exceeded"
        finally:
            gate.set()
        turn.result()

    assert booked(world, "estimated") == [0]
    totals = world.sql("SELECT usd FROM spending UNION ALL SELECT cost_usd FROM sessions WHERE cost_usd > 0")
    assert [usd for (usd,) in totals] == pytest.approx([world.sim.bill] * 3)


@pytest.mark.store
def test_erasure_gives_no_budget_back_and_the_last_session_takes_its_account_along(world):
    world.profile(toml=f"{PRICES}\n[budget]\nsession_usd = 0.3")
    session, statuses = world.session(), []
    world.sim.script(*[DIME] * 3)
    world.turn(session, "Hello")
    for _ in range(4):
        fork = ok(world.http.post(f"/sessions/{session}/fork"), 201)["id"]
        statuses.append(world.post_turn(fork, "More").status_code)
        ok(world.http.delete(f"/sessions/{fork}"), 204)
    assert statuses == [200, 200, 402, 402]

    ok(world.http.delete(f"/sessions/{session}"), 204)
    assert world.sql("SELECT * FROM spending") == []


def test_a_cap_counts_what_was_spent_that_day_while_it_was_off(world):
    session = world.session()
    for cap, status in ((None, 200), (0.1, 402), (0.25, 200), (None, 200), (0.25, 402)):
        world.profile(toml=PRICES + (f"\n[budget]\ndaily_usd = {cap}" if cap else ""))
        world.refresh()
        world.sim.script(*[DIME] * (status == 200))
        assert world.post_turn(session, "Hello").status_code == status


def test_a_model_with_no_price_is_refused_with_the_lines_that_price_it(world):
    budget = '[budget]\ndaily_usd = 5\n[fallback]\nmodel = "spare"\n'
    relay_profile(world, toml=budget)
    agent = Agent(world, "messages")
    agent.history.append({"role": "user", "content": "Hello"})
    odd = 'my "own" model'
    advisor = {"type": "advisor_20260301", "name": "advisor", "model": odd}
    for agent.fields in ({"model": odd}, {"fallbacks": [{"model": odd}]}, {"tools": [advisor]}):
        assert ok(agent.post(), 422)["error"]["details"]["error_code"] == "model_not_priced"
    agent.fields = {"fallbacks": "default"}
    ok(agent.post(), 422)
    detail = ok(world.post_turn(world.session(model=odd), "Hello"), 422)["detail"]
    assert world.sim.requests == []
    world.sim.script(Fault(503, headers={"x-should-retry": "false"}))
    assert '[model_prices."spare"]' in ok(world.post_turn(world.session(), "Hello"), 422)["detail"]

    lines = detail.partition("\n")[2]
    assert list(tomllib.loads(lines)["model_prices"]) == [odd]
    relay_profile(world, toml=budget + lines)
    agent.fields = {"model": odd}
    ok(agent.post())
    assert spent(world) > 0


def test_a_refused_relayed_request_leaves_nothing_behind(world, monkeypatch):
    relay_profile(world, toml=f"models = []\n{PRICES}\n[budget]\nsession_usd = 5\ndaily_usd = 0.1")
    agent, watcher = Agent(world, "messages"), world.services.relay.watcher
    world.sim.script(Fault(429), DIME)
    agent.history.append({"role": "user", "content": "Hello"})
    ok(agent.post(), 429)
    assert (reservations(world), world.sql("SELECT usd FROM spending")) == (0, [(0,)])  # the tenant's
    agent.send()

    agent.history.append({"role": "user", "content": "More"})
    for client in (agent, Agent(world, "messages", name="new")):
        client.history = agent.history
        ok(client.post(), 402)
        client.fields = {"model": "not-offered"}
        ok(client.post(), 422)
        client.fields = {}
    world.run(watcher.bookkeeper.flush())
    assert (reservations(world), len(booked(world)), len(watcher.bookkeeper._unstored)) == (0, 1, 0)
    assert len(world.sql("SELECT * FROM spending")) == 2

    relay_profile(world, toml=PRICES)
    monkeypatch.setattr(watcher, "_find", None)  # the replica still expects the request, and needs no search
    agent.send()
    assert agent.sessions[0] == agent.sessions[1]


@pytest.mark.store
def test_a_month_is_capped_on_every_way_in_until_its_last_midnight(locked):
    relay_profile(locked, toml=PRICES)
    locked.clock.now = datetime(2028, 1, 31, 23, 59, tzinfo=UTC).timestamp()
    for pause in (60, 27 * 86_400):  # the first belongs to January
        locked.sim.script(DIME)
        locked.turn(locked.session(), "Hello")
        locked.clock.advance(pause)
    relay_profile(locked, toml=f"{PRICES}\n[budget]\ndaily_usd = 0.15\nmonthly_usd = 0.25")
    ok(locked.http.post("/refresh", headers={"authorization": "Bearer admin-key"}))
    locked.sim.script(DIME, DIME)
    Client(locked).say("Hello")
    agent = Agent(locked, "messages")
    agent.say("Hello")
    ok(locked.http.delete(f"/sessions/{agent.sessions[0]}"), 204)
    locked.restart()
    locked.http.headers["authorization"] = "Bearer acme-key"

    session = locked.session()
    for refused in (
        locked.post_turn(session, "More"),
        locked.post_turn(session, "More", stream=True),
        Client(locked).post(user("More")),
        agent.post(),
    ):
        assert (refused.status_code, refused.headers["retry-after"]) == (402, str(2 * 86_400 - 1))
        assert "This month's budget of $0.25 is spent" in refused.text
    assert len(locked.sim.requests) == 4
    assert locked.metric("limit_refusals_total", limit="monthly_usd") == 4
    Client(locked, key="rival-key").say("Hello")

    locked.clock.advance(2 * 86_400 - 2)
    assert ok(locked.post_turn(session, "More"), 402)["limit"] == "monthly_usd"
    locked.clock.advance(1)
    locked.turn(session, "More")


@pytest.mark.store
def test_a_months_ledger_is_summed_after_a_change_of_budget_and_not_after_a_restart(world, monkeypatch):
    sums, in_ledger = [], spending._in_ledger
    monkeypatch.setattr(spending, "_in_ledger", lambda *given: sums.append(1) or in_ledger(*given))
    session = world.session()
    for cap, soul, reply, status, summed in (
        (0.25, "One.", Fault(400), 400, 1),
        (0.25, "One.", DIME, 200, 1),
        (0.25, "Two.", DIME, 200, 1),
        (None, "Two.", DIME, 200, 1),
        (0.25, "Two.", None, 402, 2),
    ):
        world.profile(soul=soul, toml=PRICES + (f"\n[budget]\nmonthly_usd = {cap}" if cap else ""))
        world.restart()
        world.refresh(mode="new_sessions")
        world.sim.script(*[reply] * (reply is not None))
        assert (world.post_turn(session, "Hello").status_code, len(sums)) == (status, summed)

    browser = {"authorization": f"Bearer {ok(world.http.post(f'/sessions/{session}/tokens'), 201)['token']}"}
    told = ok(world.post_turn(session, "Hello", browser), 402)["detail"]
    assert told == "The assistant has reached its limit of use for this month."

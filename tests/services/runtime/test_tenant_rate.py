"""A tenant gets so many requests in any minute, on all ways in together, and a refusal changes nothing."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Call, Fault, Reply
from tests.routers.http.test_tokens import signed_in
from tests.support.chat_client import Client, user
from tests.support.relay import Agent, booked, relay_profile
from tests.support.world import ok

RIVAL = {"authorization": "Bearer rival-key"}


def limit(world, requests, toml=""):
    relay_profile(world, toml=f"{toml}\n[limits]\nrequests_per_minute = {requests}")


def agent_saying(world, text, **fields):
    agent = Agent(world, "messages")
    agent.history.append(user(text))
    agent.fields |= fields
    return agent


@pytest.mark.store
def test_the_three_ways_in_share_one_count_for_each_tenant(locked):
    limit(locked, 3)
    session, client = locked.session(), Client(locked)
    for send in (
        lambda: locked.turn(session, "Hello"),
        lambda: client.say("Hello"),
        agent_saying(locked, "Hello").send,
    ):
        send()
        locked.clock.advance(10)
    stored = "SELECT (SELECT COUNT(*) FROM sessions) AS s, (SELECT COUNT(*) FROM turns) AS t"
    before = locked.sql(stored)

    for stream in (False, True):
        for refused in (
            locked.post_turn(session, "More", stream=stream),
            client.post(user("More"), stream=stream),
            Client(locked).post(user("A new chat"), stream=stream),
            agent_saying(locked, "More", stream=stream).post(),
        ):
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "30")
            assert "Requests are arriving too quickly. Try again in 30 seconds." in refused.text
    problem = locked.post_turn(session, "More").json()
    assert (problem["code"], problem["limit"]) == ("rate_limited", "requests_per_minute")
    assert (len(locked.sim.requests), len(booked(locked)), locked.sql(stored)) == (3, 3, before)
    assert locked.metric("limit_refusals_total", limit="requests_per_minute") == 9
    assert locked.metric("relay_account_refusals_total") == 0

    locked.turn(ok(locked.http.post("/sessions", headers=RIVAL), 201)["id"], "Hello", headers=RIVAL)
    locked.clock.advance(30)
    assert locked.turn(session, "More")["cache"]["prefix"] == "extended"
    assert locked.post_turn(session, "More").headers["retry-after"] == "10"


@pytest.mark.store
def test_two_replicas_together_admit_exactly_the_rate(world):
    limit(world, 12)
    replicas = [world.replica(), world.replica()]
    sessions = [world.session() for _ in range(20)]

    def send(n):
        replica = replicas[n % 2]
        if n < len(sessions):
            return replica.post_turn(sessions[n], "Hello").status_code
        agent = agent_saying(world, f"Hello {n}")
        agent.via = replica
        return agent.post().status_code

    with ThreadPoolExecutor(16) as pool:
        assert Counter(pool.map(send, sorted(range(40), key=lambda n: n % 20))) == {200: 12, 429: 28}
    assert len(world.sim.requests) == 12


def test_a_request_counts_once_however_many_calls_it_takes(world):
    limit(world, 2, 'toolsets = ["memory"]')
    session, key = world.session(user="ann"), {"idempotency-key": "first"}
    assert world.warm(session)["warmed"]
    world.sim.script(Fault(503), Reply(calls=[Call("memory", '{"action": "add", "content": "Tea."}')]))
    first = world.turn(session, "Hello", headers=key)
    assert len(world.sim.requests) == 4
    assert world.turn(session, "Hello", headers=key)["id"] == first["id"]
    assert world.post_turn(session, tool_results=[{"id": "none", "content": "x"}]).status_code in (409, 422)
    counting = world.http.post(
        "/relay/default/v1/messages/count_tokens", json=agent_saying(world, "Hi").body()
    )
    assert counting.status_code != 429

    assert [world.post_turn(session, "More").status_code for _ in range(2)] == [200, 429]


def test_warmings_are_held_to_the_rate_by_a_count_of_their_own(world):
    limit(world, 1)
    assert world.warm(world.session())["warmed"]
    refused = ok(world.http.post(f"/sessions/{world.session()}/warm"), 429)
    assert (refused["limit"], len(world.sim.requests)) == ("warmings_per_minute", 1)


def test_a_browser_that_is_over_its_own_rate_uses_up_none_of_the_tenants(locked):
    limit(locked, 2, "[users]\nturns_per_minute = 1")
    ann, bob, eve = (signed_in(locked, name) for name in ("ann", "bob", "eve"))

    def limit_met(headers):
        session = ok(locked.http.post("/sessions", headers=headers), 201)["id"]
        return locked.post_turn(session, "Hello", headers).json().get("limit")

    assert [limit_met(each) for each in (ann, ann, ann, bob, eve)] == [
        *(None, "turns_per_minute", "turns_per_minute"),
        *(None, "requests_per_minute"),
    ]
    locked.clock.advance(60)
    assert limit_met(eve) is None

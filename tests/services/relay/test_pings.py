"""The relay keeps an idle conversation warm under the policy that turns have."""

import threading

import pytest

from app.simulator import Fault, Reply
from tests.support.edits import PRICES
from tests.support.idle import AUTO, VISIT, pause
from tests.support.relay import PROTOCOLS, Agent, Canned, RawProvider, booked, relay_profile
from tests.support.world import ok, until


def keep_warm(world, cache="keep_warm_pings = 2", protocol="messages", more="", **options):
    relay_profile(world, protocol, toml=f'[cache]\nlifetime = "5m"\n{cache}\n{PRICES}\n{more}', **options)
    world.sim.lifetime = 300
    return Agent(world, protocol)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_pings_resend_the_last_prompt_and_the_client_comes_back_to_a_warm_cache(world, protocol):
    agent = keep_warm(world, protocol=protocol)
    agent.headers["idempotency-key"] = "once"
    agent.say("Hello")
    agent.say("Go on")
    last = world.last
    pings = pause(world, 820)

    assert len(pings) == 2
    for ping in pings:
        for name in {"system", "instructions", "tools", "messages", "input"} & set(last.json):
            assert ping.json[name] == last.json[name]
        assert ping.status == 200 and ping.cached_tokens > 0.9 * last.input_tokens
        assert ping.json.get("max_tokens", ping.json.get("max_output_tokens")) <= 16
        assert "idempotency-key" not in ping.headers
    agent.say("Back again")
    assert world.last.cached_tokens > 0.9 * last.input_tokens
    assert booked(world, "purpose") == ["turn", "turn", "keep_warm", "keep_warm", "turn"]
    assert set(booked(world, "session_id, cause")) == {(agent.sessions[0], None)}
    assert world.metric("keep_warm_pings_total", result="read") == 2
    assert ok(world.http.get("/advice"))["pings"]["saved_usd"] > 0


@pytest.mark.parametrize(
    "fields",
    [{"stream": True}, {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 2000}}],
)
def test_a_ping_is_valid_and_reads_the_cache_whatever_reply_the_client_asked_for(world, fields):
    agent = keep_warm(world)
    agent.fields, agent.history = fields, [{"role": "user", "content": "Hello"}]
    assert agent.post().status_code == 200
    [ping] = pause(world, 300)
    assert ping.status == 200 and ping.cached_tokens > 1000 and "stream" not in ping.json


def test_auto_sends_nothing_until_relayed_pauses_show_that_it_pays(world):
    agent = keep_warm(world, AUTO)
    agent.say("Hello")
    sent = []
    for _ in range(4):
        sent.append(len(pause(world, 400)))
        agent.say("Back again")
    assert (sent[0], sent[-1]) == (0, 1)


@pytest.mark.store
def test_only_the_replica_that_relayed_the_last_request_pings(world):
    agent = keep_warm(world)
    agent.say("Hello")
    agent.via = other = world.replica()
    agent.say("Go on")
    world.clock.advance(VISIT)
    world.settle()
    other.settle()
    assert [len(request.json["messages"]) for request in world.sim.requests] == [1, 3, 3]


def test_no_ping_is_sent_while_a_later_request_is_being_answered(world):
    agent, gate = keep_warm(world), threading.Event()
    agent.say("Hello")
    world.clock.advance(200)
    agent.history.append({"role": "user", "content": "Go on"})
    world.sim.script(Reply("one two three", chunks=3, gate=gate))
    with world.http.stream(
        "POST", "/relay/default/v1/messages", json=agent.body() | {"stream": True}, headers=agent.headers
    ) as response:
        world.clock.advance(75)
        world.settle()
        gate.set()
        response.read()
    until(lambda: len(booked(world)) == 2)
    assert len(world.sim.requests) == 2


@pytest.mark.parametrize("outcome", ["wrote", "failed", "budget"])
def test_pings_stop_once_one_writes_or_fails_or_spends_the_budget(world, outcome):
    keep_warm(world, "keep_warm_pings = 9", more="[budget]\nsession_usd = 1").say("Hello")
    world.sim.script(
        {
            "wrote": Reply(usage={"input": 2000, "write": 2000}),
            "failed": Fault(529),
            "budget": Reply(usage={"input": 5_000_000, "cached": 5_000_000}),
        }[outcome]
    )
    assert len(pause(world, 2000)) == 1
    assert world.metric("keep_warm_pings_total", result="wrote" if outcome == "wrote" else "failed") == 1


@pytest.mark.parametrize("reason", ["erased", "late", "off", "moved", "own key", "no markers", "no room"])
def test_no_ping_is_sent_that_could_not_pay_off_or_is_no_longer_allowed(world, reason):
    if reason == "no room":
        world.settings["request_cache_bytes"] = 1000
    agent = keep_warm(world, relay='credentials = "client"' if reason == "own key" else "")
    agent.headers["x-api-key"], agent.markers = "sk-the-clients-own", reason != "no markers"
    agent.say("Hello")
    match reason:
        case "erased":
            assert world.replica().http.delete(f"/sessions/{agent.sessions[0]}").is_success
        case "late":
            world.clock.advance(30)
        case "off":
            keep_warm(world, "")
        case "moved":
            keep_warm(world, url=world.provider()[1])
    assert pause(world, 600) == []


@pytest.mark.parametrize(
    ("fields", "pings"),
    [
        ({}, 1),
        ({"conversation": "conv_1"}, 0),
        ({"previous_response_id": "resp_0"}, 0),
        ({"tools": [{"type": "mcp", "server_label": "shop", "connector_id": "shop"}]}, 0),
    ],
)
def test_a_request_that_acts_at_the_provider_is_not_sent_again(world, fields, pings):
    provider = RawProvider(world.loop)
    usage = b'"usage":{"input_tokens":5000,"output_tokens":1}'
    provider.reply = Canned([b'{"id":"resp_1","status":"completed","output":[],%b}' % usage])
    agent = keep_warm(world, protocol="responses", url=provider.url)
    agent.fields = fields
    agent.say("Hello")
    pause(world, 300)
    provider.stop()
    assert len(provider.requests) == 1 + pings

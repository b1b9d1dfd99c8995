"""A client's retry goes to another endpoint, and nobody else's conversation leaves its cache."""

import pytest

from app.simulator import Fault
from tests.support.relay import PROTOCOLS, Agent, relay_profile
from tests.support.world import KINDS


def two_endpoints(world, protocol="messages"):
    sims, urls = zip(world.provider(), world.provider(), strict=True)
    relay_profile(world, protocol, url=[url + KINDS[PROTOCOLS[protocol][0]][1] for url in urls])
    return sims


def served_by(sims, send):
    """Return the endpoint that got the request."""
    before = [len(sim.requests) for sim in sims]
    send()
    [sim] = [sim for sim, count in zip(sims, before, strict=True) if len(sim.requests) > count]
    return sim


@pytest.mark.parametrize(
    ("protocol", "status", "named"),
    [("messages", 529, False), ("responses", 429, True), ("chat", 503, False)],
)
def test_a_retry_moves_for_a_while_and_other_conversations_stay(world, protocol, status, named):
    sims = two_endpoints(world, protocol)
    agents = [Agent(world, protocol, name=f"chat {n}" if named else None) for n in range(3)]
    homes = [served_by(sims, lambda n=n: agents[n].say(f"Hello {n}")) for n in range(3)]
    agent, neighbour = (agents[n] for n in [n for n in range(3) if homes.count(homes[n]) > 1][:2])
    home = homes[agents.index(agent)]

    home.script(Fault(status, headers={"retry-after": "45"}))
    agent.history.append({"role": "user", "content": "More"})
    refused = agent.post()
    assert (refused.status_code, refused.headers["retry-after"]) == (status, "45")
    assert served_by(sims, lambda: neighbour.say("More")) is home

    world.clock.advance(45)
    refused_body = home.requests[-2].body
    assert (other := served_by(sims, agent.send)) is not home
    assert other.requests[-1].body == refused_body

    world.clock.advance(31)
    assert served_by(sims, lambda: agent.say("And more")) is home
    assert home.requests[-1].cached_tokens > 1000


def test_when_every_endpoint_refuses_each_retry_tries_the_other(world):
    sims, agent = two_endpoints(world), Agent(world, "messages")
    agent.history.append({"role": "user", "content": "Hello"})
    tried = []
    for sim in sims:
        sim.responder = lambda request: Fault(429)
    for _ in range(4):
        tried.append(served_by(sims, agent.post))
        world.clock.advance(1)
    assert tried[0] is tried[2] is not tried[1] is tried[3]
    assert world.metric("relay_account_refusals_total") == 4


def test_an_error_inside_a_stream_moves_the_retry_too(world):
    sims, agent = two_endpoints(world), Agent(world, "messages")
    home = served_by(sims, lambda: agent.say("Hello"))
    home.script(Fault(529, in_stream=True, before_output=True))
    agent.history.append({"role": "user", "content": "More"})
    agent.fields["stream"] = True
    assert "overloaded_error" in agent.post().text
    assert served_by(sims, agent.post) is not home


def test_a_request_that_continues_a_stored_response_stays_where_that_is(world):
    sims, agent = two_endpoints(world, "responses"), Agent(world, "responses", name="stored")
    agent.fields = {"store": True, "previous_response_id": "resp_1"}
    agent.history.append({"role": "user", "content": "More"})
    for sim in sims:
        sim.responder = lambda request: Fault(429)
    assert served_by(sims, agent.post) is served_by(sims, agent.post)

"""A call is authorised, priced and judged alike, whichever way it came in."""

import pytest

from app.simulator import Reply
from tests.support.edits import PRICES, started
from tests.support.relay import Agent, booked, relay_profile
from tests.support.world import ok

COLD = Reply("Done.", usage={"input": 5000, "cached": 0, "write": 4000, "output": 100})


def native(world):
    session = world.session()
    return lambda text: world.post_turn(session, text)


def chat_completions(world):
    history = []

    def say(text):
        history.append({"role": "user", "content": text})
        response = world.http.post("/v1/chat/completions", json={"model": "default", "messages": history})
        history.append({"role": "assistant", "content": COLD.text})
        return response

    return say


def relayed(world):
    agent = Agent(world, "messages")

    def say(text):
        agent.history.append({"role": "user", "content": text})
        response = agent.post()
        agent.history.append({"role": "assistant", "content": [{"type": "text", "text": COLD.text}]})
        return response

    return say


@pytest.mark.parametrize("way_in", [native, chat_completions, relayed])
def test_the_same_replies_get_the_same_price_verdict_and_refusal(world, way_in):
    relay_profile(world, toml=f"{PRICES}\n[budget]\nsession_usd = 0.03")
    say = way_in(world)
    world.sim.script(COLD, COLD)
    ok(say("Hello"))
    world.clock.advance(600)
    ok(say("Back again"))

    cost, lost = (1000 * 3 + 4000 * 3.75 + 100 * 15) / 1e6, 4000 * (3.75 - 0.3) / 1e6
    assert booked(world, "cost_usd, cause, lost_tokens, lost_usd") == [
        (pytest.approx(cost), None, 0, None),
        (pytest.approx(cost), "cache_expired", 4000, pytest.approx(lost)),
    ]
    assert world.metric("cost_usd_total") == pytest.approx(2 * cost)
    assert "have spent their $0.03" in say("Once more").text
    assert len(world.sim.requests) == 2


def test_a_tenant_that_the_profile_has_dropped_cannot_buy_a_summary(world):
    session = started(world)
    for _ in range(3):
        world.turn(session, "Tell me more. " * 500)
    world.profile(toml='tenants = ["rival"]')
    world.refresh()

    assert ok(world.http.post(f"/sessions/{session}/compact"), 404)["code"] == "profile_not_found"
    assert len(world.sim.requests) == 4

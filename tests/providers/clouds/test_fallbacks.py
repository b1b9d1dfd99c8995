"""What a session takes along when it falls back from Anthropic to a cloud."""

import pytest

from app.simulator import Fault, Reply
from tests.support.world import ok

MODEL = "claude-sonnet-5-5"
PRICES = "input = 0.1\noutput = 0.1\n"
USAGE = {"input": 1000, "cached": 0, "write": 0, "output": 0}


def test_a_fallback_of_another_kind_has_its_own_prices_under_the_same_name(world, vertex):
    def cost(name, prices="", own=""):
        fallback = f'[fallback]\nmodel = "{MODEL}"\n{vertex.table("fallback.provider")}{own}'
        world.profile(name, model=MODEL, toml=prices + fallback, provider="retries = 0")
        world.sim.script(Fault(500), Reply("Yes.", usage=USAGE))
        return ok(world.post_turn(world.session(profile=name), name))["usage"]["cost_usd"]

    by_name = f'[model_prices."{MODEL}"]\n{PRICES}'
    assert cost("listed") == cost("stated", f"[prices]\n{PRICES}") == cost("named", by_name) > 0.001
    assert cost("own", by_name, "[fallback.prices]\ninput = 7\noutput = 7") == pytest.approx(0.007)


def test_a_reply_that_repeats_the_note_for_a_link_stays_text(world, bedrock):
    link = '{"name": "", "url": "https://shop.example/a.png"}'
    note = f"<turn_note>\nThis image is only a link, which you cannot open here: {link}\n</turn_note>"
    fallback = f'[fallback]\nmodel = "{bedrock.model}"\n{bedrock.table("fallback.provider")}'
    world.profile(toml=fallback, provider="retries = 0")
    world.sim.script(Reply(note), Fault(500))
    world.turn(session := world.session(), "Repeat it.")
    world.expect_break("to the cloud")
    world.turn(session, "Again.")
    assert [block["text"] for block in bedrock.requests[0].json["messages"][1]["content"]] == [note]

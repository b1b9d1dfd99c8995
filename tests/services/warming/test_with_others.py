"""Warming beside the features that take a session's last request for a turn's."""

from app.simulator import Fault
from tests.support.edits import EXPIRED, edit, started
from tests.support.world import ok


def test_a_version_that_was_only_warmed_does_not_make_the_stable_one_unknown(world):
    world.profile(toml='publish = "auto"')
    stable = world.turn(world.session(), "Hello")["version"]
    edit(world, "Rule 7: a draft that has answered nobody.")
    assert world.warm(world.session())["warmed"]
    assert "a draft" in world.last.system_text

    edit(world)
    assert world.refresh(profile="default", percent=10)["previous_version"] == stable


def test_a_warming_leaves_the_fallback_when_a_turn_would_and_never_moves_to_it(world):
    spare, url = world.provider()
    table = f'[fallback.provider]\nkind = "openai"\nbase_url = "{url}/v1"\napi_key_env = "TEST_KEY"'
    world.profile(toml=f'[fallback]\nmodel = "gpt-6.2-sol"\n{table}', provider="retries = 0")
    session = started(world)

    world.clock.advance(EXPIRED)
    world.sim.script(Fault(500), Fault(500))
    ok(world.http.post(f"/sessions/{session}/warm"), 502)
    assert spare.requests == []
    assert world.turn(session, "Go on")["model"] == "gpt-6.2-sol"
    assert world.warm(session)["reason"] == "already_warm"

    world.clock.advance(24 * 3600)
    counted = world.metric("cache_breaks_total")
    assert world.warm(session)["cache"]["prefix"] == "changed"
    warming, turn = world.last, world.turn(session, "And on")
    assert (turn["model"], turn["cache"]["cause"]) == ("claude-sonnet-5-5", None)
    assert world.last.cached_tokens == warming.cache_write_tokens > 0
    assert world.metric("cache_breaks_total") == counted + 1

"""Warming beside the features that take a session's last request for a turn's."""

from app.simulator import Fault
from tests.support.edits import EXPIRED, edit, started
from tests.support.scenes import answer_briefly, filler, post, summary_requests, talk, window
from tests.support.world import SOUL, ok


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


def test_a_refresh_that_is_not_for_the_session_does_not_end_its_wait(world):
    session = started(world)
    world.clock.advance(EXPIRED)
    assert world.warm(session)["warmed"]
    world.clock.advance(400)
    edit(world)
    world.refresh(mode="new_sessions")
    assert world.warm(session)["reason"] == "too_soon"


def test_a_draft_that_grows_after_a_warming_still_gets_its_compaction_ahead(world):
    window(world, 5000)
    talk(world, session := world.session(), 5, 300)
    world.clock.advance(EXPIRED)
    assert world.warm(session, input="G")["warmed"] and not summary_requests(world)
    assert world.warm(session, input=filler("Go on.", 400))["cache"]["cause"] == "compression"
    assert world.turn(session, filler("Go on.", 400))["cache"]["cause"] is None
    world.expect_break("the compaction", purpose="warm")


def test_a_first_turn_on_a_long_history_reads_what_was_warmed_and_a_forks_is_not_credited(world):
    window(world, 5000)
    session = world.session()
    for role in ("user", "assistant") * 5:
        post(world, session, "messages", 201, role=role, text=filler("Earlier.", 250))
    written = world.warm(session)["usage"]["cache_write_tokens"]
    fork = post(world, session, "fork", 201)["id"]
    for each in (fork, session):
        assert world.turn(each, "Hello")["usage"]["cached_tokens"] >= written
    assert not summary_requests(world)
    assert world.metric("warmings_followed_total") == 1


def test_instructions_that_change_after_a_first_warming_are_in_the_first_prompt(world):
    world.warm(session := world.session(instructions="Call me Ann."))
    ok(world.http.patch(f"/sessions/{session}", json={"instructions": "Call me Sam."}))
    assert world.turn(session, "Hello")["cache"]["prefix"] == "new"
    assert "Call me Sam." in world.last.system_text and b"Ann" not in world.last.body
    world.expect_break("a prompt that nobody used", counted=False)


def test_a_refresh_ends_the_wait_although_a_compaction_has_taken_it(world):
    answer_briefly(world)
    talk(world, session := world.session())
    world.clock.advance(3600)
    assert world.warm(session)["warmed"]
    world.write("SOUL.md", f"Changed.\n{SOUL}")
    world.refresh()
    assert ok(world.http.post(f"/sessions/{session}/compact"))["compacted"]
    assert world.warm(session)["cache"]["cause"] == "compression"
    world.expect_break("the compaction", purpose="warm")

import pytest

from tests.support.edits import EXPIRED, NEW_RULE, OLD_RULE, edit, progress, prompt_after_turn, started
from tests.support.world import ok


def test_when_cold_waits_for_the_cache_to_expire(world, kind):
    world.profile(kind=kind, toml='[cache]\nlifetime = "5m"')
    world.sim.lifetime = 300
    session = started(world)
    edit(world)
    report = world.refresh(mode="when_cold")
    for _ in range(2):
        world.clock.advance(290)
        assert OLD_RULE in prompt_after_turn(world, session)

    world.clock.advance(310)
    world.expect_break("the refresh, on a cold cache")
    cache = world.turn(session, "Back again")["cache"]
    assert NEW_RULE in world.last.system_text
    assert (cache["cause"], cache["also"]) == ("cache_expired", ["system_prompt_rebuild"])
    assert progress(world, report)["actual"] == report["estimate"] == {"tokens": 0, "usd": 0}


def test_the_deadline_forces_a_session_that_stays_warm(world):
    session = started(world)
    edit(world)
    assert world.refresh(mode="when_cold", deadline="4m")["due_at"] == "2026-12-25T09:34:00Z"
    world.clock.advance(239)
    assert OLD_RULE in prompt_after_turn(world, session)
    world.clock.advance(1)
    world.expect_break("the deadline")
    assert world.turn(session, "Again")["cache"]["cause"] == "system_prompt_rebuild"


def test_when_cold_rides_on_another_break(world):
    session = started(world)
    edit(world)
    world.refresh(mode="when_cold")
    world.expect_break("the model switch")
    assert world.turn(session, "Again", model="claude-haiku-5-5")["cache"]["cause"] == "model_switch"
    assert NEW_RULE in world.last.system_text


@pytest.mark.parametrize(
    ("kind", "role"),
    [("anthropic", "system"), ("openai", "developer"), ("openai-compatible", "user")],
    indirect=["kind"],
)
def test_append_states_the_changed_lines_once_and_keeps_the_cache(world, kind, role):
    session = started(world)
    edit(world)
    report = world.refresh(mode="append")
    turn = world.turn(session, "Again")
    note = world.last.last_text
    assert world.last.messages[-1]["role"] == role
    assert note.index(f"> {OLD_RULE}") < note.index("now apply") < note.index(f"> {NEW_RULE}")
    assert "Rule 8" not in note
    assert (turn["epoch"], turn["cache"]["prefix"], turn["cache"]["cause"]) == (1, "extended", None)
    assert progress(world, report)["applied"] == 1

    world.restart()
    assert OLD_RULE in prompt_after_turn(world, session)
    assert world.last.body.count(NEW_RULE.encode()) == 1
    assert not any(
        NEW_RULE in message["text"] for message in world.messages(session) if message["role"] == "user"
    )


def test_an_appended_change_enters_the_prompt_at_the_next_expiry(world):
    session = started(world)
    edit(world)
    world.refresh(mode="append")
    world.turn(session, "Again")
    world.clock.advance(EXPIRED)
    world.expect_break("the refresh, on a cold cache")
    assert world.turn(session, "Back again")["cache"]["cause"] == "cache_expired"
    assert NEW_RULE in world.last.system_text
    assert world.last.body.count(b"have been updated") == 1


def test_a_rollback_takes_an_appended_note_back(world):
    session = started(world)
    edit(world)
    old = world.refresh(mode="append")["previous_version"]
    world.turn(session, "Again")
    world.refresh(version=old)
    world.turn(session, "Again")
    assert world.last.last_text.endswith(f"These lines now apply:\n> {OLD_RULE}")


@pytest.mark.store
def test_cohorts_are_sticky_over_restarts_and_only_grow(world):
    world.profile(toml='publish = "refresh"')
    sessions = [started(world) for _ in range(24)]
    edit(world)

    def on_the_edit():
        return {session for session in sessions if NEW_RULE in prompt_after_turn(world, session)}

    report = world.refresh(percent=50)
    cohort = on_the_edit()
    assert 0 < len(cohort) == report["sessions"] == progress(world, report)["applied"] < len(sessions)
    world.restart()
    world.refresh(percent=50)
    assert on_the_edit() == cohort
    wider = world.refresh(percent=80)
    grown = on_the_edit()
    assert grown >= cohort
    assert len(grown) == wider["sessions"]
    world.expect_break("one rebuild for each session in the cohort", times=len(grown))


def test_new_sessions_and_forks_fall_into_cohorts_and_the_default_stays(world):
    world.profile(toml='publish = "refresh"')
    default = ok(world.http.get("/profiles"))["data"][0]["version"]
    edit(world)
    world.refresh(percent=50)
    sides = {NEW_RULE in prompt_after_turn(world, session := world.session()): session for _ in range(24)}
    assert set(sides) == {True, False}
    assert ok(world.http.get("/profiles"))["data"][0]["version"] == default

    forks = {side: ok(world.http.post(f"/sessions/{sides[side]}/fork", json={}), 201)["id"] for side in sides}
    world.refresh(percent=50)
    for side, fork in forks.items():
        assert world.turn(fork, "Again")["cache"]["rebuilt"] is side


def test_rollback_restores_the_static_block_and_holds_until_the_files_change(world, kind):
    session = started(world)
    original = world.last.system_text
    edit(world)
    old = world.refresh()["previous_version"]
    assert prompt_after_turn(world, session) != original

    assert world.refresh(version=old)["version"] == old
    world.restart()
    assert prompt_after_turn(world, session) == original
    assert prompt_after_turn(world, world.session()) == original
    edit(world, "Rule 7: a better idea.")
    assert "a better idea" in prompt_after_turn(world, world.session())
    world.expect_break("the refresh and the rollback", times=2)


def test_a_rollback_works_while_the_files_are_broken(world):
    started(world)
    edit(world)
    old = world.refresh()["previous_version"]
    world.write("profile.toml", "model = ")
    world.refresh(version=old)
    assert OLD_RULE in prompt_after_turn(world, world.session())

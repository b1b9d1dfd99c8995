"""What a review must never do. Protected and pinned skills are in test_skills.py."""

import pytest

from app.simulator import Call, Reply
from tests.services.learning.steps import (
    LEARNS,
    WEATHER,
    add,
    call,
    create,
    held_review,
    learned,
    manage,
    notices,
    patch_memory,
    remember,
    remembered,
    results,
    review,
    reviews,
    start_review,
    started,
    use,
)
from tests.support.mcp import SteeredServer
from tests.support.parity import divergence
from tests.support.world import SOUL, ok, until


def stored(world):
    """All that a session's conversation consists of."""
    tables = ("entries", "messages", "turns", "holds")
    rows = [world.sql(f"SELECT * FROM {table}") for table in tables]
    return [*rows, world.sql("SELECT status, revision, tickets, state FROM sessions")]


def test_a_review_never_compacts(world):
    world.profile(toml=LEARNS, provider="context_window = 8000\nmax_output_tokens = 1000")
    session = started(world)
    world.sim.script(Reply("A long answer. " * 1100))
    world.turn(session, "Go on.")
    before = stored(world)

    review(world, session, add("Over the threshold."))
    world.sim.context_window = 100
    start_review(world, session)
    world.settle()

    assert [request.status for request in reviews(world.sim)] == [200, 200, 400]
    assert "compaction" not in [request.purpose for request in world.sim.requests]
    assert stored(world) == before
    world.sim.context_window = None
    world.expect_break("the parent does compact")
    assert world.turn(session, "Go on.")["cache"]["cause"] == "compression"


def test_a_review_never_applies_an_epoch(world):
    session = started(world)
    world.write("SOUL.md", SOUL + "Speak French.")
    world.refresh()

    review(world, session, add("Likes tea."))

    assert not any(b"French" in request.body for request in reviews(world.sim))
    world.expect_break("the epoch was left for the parent")
    assert world.turn(session, "Again.")["cache"]["cause"] == "system_prompt_rebuild"


def test_a_review_never_takes_new_mcp_tools_nor_runs_a_client_or_mcp_tool(world, tmp_path):
    server = SteeredServer(tmp_path / "mcp")
    world.profile(
        toml=f'toolsets = ["memory", "files"]\ntool_updates = "between_turns"\n{server.toml("files")}'
    )

    probe = world.session()

    def offered(name):
        return name in ok(world.http.post(f"/sessions/{probe}/tools/reload"))["added"]

    until(lambda: offered("echo"))
    session = started(world, tools=[WEATHER])
    parent = world.last
    server.offer("echo", "later")
    until(lambda: offered("later"))

    refusals = review(world, session, Call("echo"), Call("later"), Call("weather"), create("unoffered"))

    assert refusals == ["This call was not run: a review may use only the memory and skill tools."] * 4
    assert [divergence(parent, request) for request in reviews(world.sim)] == [None, None]
    assert (server.calls, learned(world)) == ([], {})
    world.expect_break("the new tool was left for the parent")
    turn = world.turn(session, "Again.")
    assert (turn["cache"]["cause"], turn["tool_calls"]) == ("toolset_change", [])


def test_a_review_never_writes_to_the_parents_log_nor_ends_it(world):
    session = started(world)
    before = stored(world)

    review(world, session, add("REVIEWED"))

    assert stored(world) == before
    assert ok(world.http.get(f"/sessions/{session}"))["status"] == "open"
    world.turn(session, "Again.")
    assert b"REVIEWED" not in world.last.body and b"background review" not in world.last.body


def test_a_review_never_delays_a_turn(world):
    session = started(world)
    with held_review(world, session, add("Likes tea.")):
        assert world.turn(session, "Quick!", on_busy="reject")["status"] == "completed"
        assert not reviews(world.sim)[0].answered
        world.expect_break("the review goes on from where the parent was", purpose="review", counted=False)
    assert remembered(world) == ["Likes tea."]


@pytest.mark.store
def test_a_review_never_overwrites_a_newer_memory(world):
    remember(world, "Lives in Porto.")
    session = started(world)
    stale = call("memory", target="memory", action="replace", old_text="Lives in", content="Loves Porto.")

    with held_review(world, session, stale, add("Is from Porto.", "user")):
        moved = call("memory", target="memory", action="replace", old_text="Porto", content="Lives in Oslo.")
        use(world, session, moved)
        world.expect_break("the review goes on from where the parent was", purpose="review", counted=False)

    assert [refusal["code"] for refusal in results(world.last)] == ["stale_write"] * 2
    assert (remembered(world), remembered(world, "user")) == (["Lives in Oslo."], [])
    assert notices(world, session) == []


@pytest.mark.parametrize("written", [False, True])
def test_a_review_never_undoes_an_erasure(world, written):
    session = started(world)
    with held_review(world, session, add("Lives in Porto.")):
        if written:
            ok(patch_memory(world, {"action": "add", "content": "Lives in Porto."}))
        ok(world.http.delete("/users/ana/memory"), 204)
    assert remembered(world) == []


@pytest.mark.store
def test_a_review_never_overwrites_a_newer_skill(world):
    session, other = started(world), world.session(user="ana")
    use(world, other, create("changed"), create("erased"), create("pinned"), create("untouched"))

    deletions = [manage("delete", name) for name in ("changed", "pinned", "untouched")]
    with held_review(world, session, create("erased"), *deletions):
        use(world, other, manage("patch", "changed", old_text="one", new_text="two"))
        ok(world.http.delete("/users/ana/skills/erased"), 204)
        ok(world.http.patch("/users/ana/skills/pinned", json={"pinned": True}))

    assert list(learned(world)) == ["changed", "pinned"]


@pytest.mark.store
def test_a_review_writes_nothing_for_an_erased_user(world):
    with held_review(world, started(world), add("Lives in Porto."), create("late")):
        ok(world.http.delete("/users/ana"), 204)
    assert world.sql("SELECT * FROM memories") == world.sql("SELECT * FROM skills") == []

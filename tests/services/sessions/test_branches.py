from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.parity import divergence
from tests.support.scenes import THINKING, WEATHER, Workshop, answer_briefly, calling, post, results, talk
from tests.support.world import SOUL, ok, until


def fork(world, session, **body):
    return post(world, session, "fork", 201, **body)["id"]


def said(world, session):
    return [message["text"][:7] for message in world.messages(session) if message["role"] == "user"]


@pytest.mark.store
def test_a_fork_reads_its_parents_cache_and_leaves_the_parent_alone(world, kind):
    parent = world.session(tools=[WEATHER])
    turns = talk(world, parent, 3)
    child = fork(world, parent, turn_id=turns[1]["id"])
    assert len(world.sim.requests) == 3

    cache = world.turn(child, "Branch.")["cache"]
    assert (cache["prefix"], cache["cause"]) == ("extended", None)
    kept = world.sim.requests[1]
    assert divergence(kept, world.last) is None and world.last.cached_tokens >= kept.input_tokens - 16
    assert said(world, child) == ["Item 0.", "Item 1.", "Branch."]
    world.turn(parent, "Trunk.")
    assert b"Branch." not in world.last.body


@pytest.mark.store
def test_a_rewind_reads_the_cache_and_counts_no_break(world, kind):
    session = world.session()
    turns = talk(world, session, 3)
    post(world, session, "rewind", turn_id=turns[0]["id"])
    assert len(world.sim.requests) == 3
    world.restart()

    world.expect_break("the rewind", counted=False)
    assert world.turn(session, "Anew.")["cache"]["prefix"] == "extended"
    kept = world.sim.requests[0]
    assert divergence(kept, world.last) is None and world.last.cached_tokens >= kept.input_tokens - 16
    assert (said(world, session), world.metric("cache_breaks_total")) == (["Item 0.", "Anew."], 0)
    for action in ("rewind", "fork"):
        assert post(world, session, action, 409, turn_id=turns[2]["id"])["code"] == "turn_not_in_history"


@pytest.mark.parametrize("action", ["fork", "rewind"])
def test_going_back_past_a_compaction_restores_the_originals_with_their_reasoning(world, action):
    world.profile(provider=THINKING)
    answer_briefly(world)
    session = world.session()
    turns = talk(world, session)
    post(world, session, "compact")
    world.turn(session, "After.")
    world.expect_break("the compaction")
    world.expect_break("the rewind", int(action == "rewind"), counted=False)

    branch = world.http.post(f"/sessions/{session}/{action}", json={"turn_id": turns[2]["id"]}).json()["id"]
    assert world.turn(branch, "Back.")["cache"]["cause"] is None
    assert divergence(world.sim.requests[2], world.last) is None


@pytest.mark.parametrize("action", ["fork", "rewind"])
def test_going_back_past_a_refresh_applies_it_again(world, action):
    session = world.session()
    kept = world.turn(session, "Hello.")
    world.write("SOUL.md", SOUL + "Be kind.")
    world.refresh()
    world.turn(session, "Again.")
    world.expect_break("the refresh")
    world.expect_break("the rewind", int(action == "rewind"), counted=False)

    branch = world.http.post(f"/sessions/{session}/{action}", json={"turn_id": kept["id"]}).json()["id"]
    cache = world.turn(branch, "Back.")["cache"]
    assert (cache["rebuilt"], cache["cause"]) == (True, "system_prompt_rebuild")
    assert "Be kind." in world.last.system_text


def test_going_back_to_a_turn_that_required_action_opens_its_calls_again(world):
    session = world.session(tools=[WEATHER])
    world.sim.script(calling("weather"))
    asked = world.turn(session, "Weather?")
    world.turn(session, tool_results=results(asked, "Rain."))
    world.turn(fork(world, session, turn_id=asked["id"]), tool_results=results(asked, "Sun."))
    assert b"Sun." in world.last.body and b"Rain." not in world.last.body


def test_a_fork_can_go_back_to_an_inherited_turn_and_outlives_its_parent(world):
    parent = world.session(tools=[WEATHER])
    turns = talk(world, parent, 3)
    child = fork(world, parent)
    post(world, child, "rewind", turn_id=turns[0]["id"])
    ok(world.http.delete(f"/sessions/{parent}"), 204)
    world.restart()

    world.turn(child, "Alone.")
    assert divergence(world.sim.requests[0], world.last) is None
    assert said(world, child) == ["Item 0.", "Alone."]


def test_a_fork_taken_during_a_turn_holds_only_finished_turns(world):
    workshop, parent, unfinished = Workshop(world), world.session(), world.session()
    world.turn(parent, "Before.")
    world.sim.script(calling("slow"), calling("slow"))
    with ThreadPoolExecutor() as threads:
        running = [threads.submit(world.turn, session, "During.") for session in (parent, unfinished)]
        until(lambda: len(workshop.ran) == 2)
        child, refused = fork(world, parent), world.http.post(f"/sessions/{unfinished}/fork")
        workshop.released.set()
        assert [turn.result()["status"] for turn in running] == ["completed"] * 2

    assert ok(refused, 409)["code"] == "session_busy"
    world.turn(child, "Branch.")
    assert said(world, child) == ["Before.", "Branch."] and b"During." not in world.last.body


@pytest.mark.parametrize("after", ["an added message", "an import", "a tool of the regenerated turn"])
def test_a_fork_during_a_turn_is_put_off_where_no_checkpoint_has_all_before_it(world, after):
    workshop, session = Workshop(world), world.session()
    world.sim.script(calling("echo"))
    turn, path, body = world.turn(session, "Before."), "turns", {"input": "During."}
    if after == "an added message":
        post(world, session, "messages", 201, role="assistant", text="This is Kim.")
    elif after == "an import":
        exported = ok(world.http.get(f"/sessions/{session}/export"))
        session = ok(world.http.post("/sessions/import", json=exported), 201)["id"]
    else:
        path, body = f"turns/{turn['id']}/regenerate", {}
    world.sim.script(calling("slow"))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(post, world, session, path, **body)
        until(lambda: "slow" in workshop.ran)
        refused = world.http.post(f"/sessions/{session}/fork")
        workshop.released.set()
        running.result()

    assert (ok(refused, 409)["code"], refused.headers["retry-after"]) == ("session_busy", "1")
    assert said(world, fork(world, session)) == said(world, session)


def test_a_fork_starts_once_whether_or_not_its_parent_had(world):
    started = []

    async def note(session):
        started.append(session.id)

    world.services.hooks.session_started.append(note)
    parent = world.session()
    early = fork(world, parent)
    first = world.turn(parent, "Hello.")
    late = fork(world, parent)
    post(world, parent, "rewind", turn_id=first["id"])
    for session in (early, late, parent):
        world.turn(session, "Again.")
    assert started == [parent, late, early]


def test_an_ended_session_can_be_forked_and_not_rewound(world):
    session, other = world.session(), world.session()
    turn = world.turn(session, "Hello.")
    assert post(world, other, "fork", 404, turn_id=turn["id"])["code"] == "turn_not_found"
    post(world, session, "end")
    assert post(world, session, "rewind", 409, turn_id=turn["id"])["code"] == "session_ended"
    assert world.turn(fork(world, session), "Again.")["cache"]["prefix"] == "extended"

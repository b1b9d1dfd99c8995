"""Storage grows with what is new. `benchmarks.storage` runs the same clients for longer."""

import random

import pytest

from app.simulator import Reply
from benchmarks.storage import (
    MOST_FORK_BYTES,
    MOST_TIMES,
    clears_old_output,
    of_a_fork,
    of_an_agent,
    plain,
    regenerates,
    rewrites_its_first_message,
)
from tests.support.world import ok

pytestmark = pytest.mark.store


def copies(world, text):
    """How often the logs and the transcripts hold the text."""
    logs = sum(text.encode() in fragment for (fragment,) in world.sql("SELECT fragment FROM entries"))
    return logs, sum(text in said for (said,) in world.sql("SELECT said FROM messages"))


@pytest.mark.parametrize(
    ("habit", "edits"),
    [(plain, 0), (regenerates, 0), (clears_old_output, 27), (rewrites_its_first_message, 30)],
)
def test_an_agent_stores_at_most_four_times_its_distinct_content(world, habit, edits):
    world.expect_break("the client's edits", edits)
    assert of_an_agent(world, habit, rounds=30) <= MOST_TIMES


@pytest.mark.parametrize("messages", [4, 2000])
def test_a_fork_of_a_megabyte_stores_under_twenty_kilobytes(world, messages):
    assert of_a_fork(world, messages) < MOST_FORK_BYTES


def test_a_rewind_a_compaction_and_an_import_store_no_kept_message_again(world):
    world.sim.responder = lambda request: Reply("Noted.")
    session, texts = world.session(), [random.Random(n).randbytes(2000).hex() for n in range(8)]
    turns = [world.turn(session, text)["id"] for text in texts]

    ok(world.http.post(f"/sessions/{session}/rewind", json={"turn_id": turns[-2]}))
    world.expect_break("the rewind", purpose="compaction", counted=False)
    ok(world.http.post(f"/sessions/{session}/compact"))
    export = ok(world.http.get(f"/sessions/{session}/export"))
    imported = ok(world.http.post("/sessions/import", json=export), 201)["id"]

    assert {copies(world, text) for text in texts} == {(1, 0)}
    assert world.messages(imported) == world.messages(session)
    world.restart()
    world.turn(imported, "Go on.")
    assert texts[-2].encode() in world.last.body

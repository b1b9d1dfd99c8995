"""A database that c1c4b3b left in the middle of its canaries goes on as that release would have."""

import json

import pytest

from app.services.model_calls.targets import _digest
from tests.data.write_open_canaries import ENDPOINT, FOLDER
from tests.support.edits import EXPIRED, editions
from tests.support.world import ok
from tests.system.test_releases import restore

pytestmark = pytest.mark.store

WITH_A_CANDIDATE = {
    "widened: idle since edition 1, inside",
    "widened: idle, inside",
    "widened: rebuilt",
    "widened: noted",
    "widened: due a note",
    "widened: due when cold",
    "widened: refreshed alone, outside",
    "widened: started inside",
    "widened: no turn yet, inside",
    "widened: fork, inside",
    "overlapping: has the second",
    "overlapping: due the second",
    "overlapping: has the first",
    "overlapping: due the first",
}
"""The sessions that have an open canary, or are due one. That release let a profile have several."""


@pytest.fixture
def frozen(request, world, tmp_path):
    still_warm = f"UPDATE sessions SET state = replace(state, '{ENDPOINT}', '{_digest(world.sim_url)}')"
    restore(request, world, FOLDER, tmp_path / "old.db", still_warm)
    frozen = json.loads((FOLDER / "cases.json").read_text())
    world.clock.now = frozen["now"]
    return frozen


def standings(world):
    listed = ok(world.http.get("/profiles"))["data"]
    return {each["name"]: (each["stable_version"], each["candidate"]) for each in listed}


def test_every_session_sends_the_same_bytes_while_warm_and_once_cold(world, frozen):
    for name, case in frozen["cases"].items():
        world.turn(case["session"], "Go on")
        assert world.last.body.decode() == case["requests"][0], name

    world.clock.advance(EXPIRED)
    for name, case in frozen["cases"].items():
        world.turn(case["session"], "Go on")
        assert world.last.body.decode() == case["requests"][1], name
    world.expect_break("the canary reaches those that waited for a cold cache", 3)


def test_the_epochs_give_stable_and_candidate_and_a_rollback_moves_only_the_candidates_sessions(
    world, frozen
):
    widened, overlapping, untouched = frozen["versions"].values()
    found = standings(world)
    assert found["widened"] == (widened["2"], {"version": widened["3"], "percent": 50, "epoch": 3})
    assert found["overlapping"] == (
        overlapping["1"],
        {"version": overlapping["3"], "percent": 30, "epoch": 7},
    )
    assert found["untouched"] == (untouched["1"], None)

    for epoch in (3, 7):
        ok(world.http.post(f"/refresh/{epoch}/rollback"))

    assert standings(world) == found | {
        "widened": (widened["2"], None),
        "overlapping": (overlapping["1"], None),
    }
    for name, case in frozen["cases"].items():
        world.turn(case["session"], "Go on")
        if name in WITH_A_CANDIDATE:
            stable = 2 if name.startswith("widened") else 1
            assert editions(world.last) == (stable, stable), name
        else:
            assert world.last.body.decode() == case["requests"][0], name

"""A database that c1c4b3b left in the middle of its canaries goes on as that release would have."""

import json

import pytest

from app.services.model_calls.targets import _digest
from tests.data.write_open_canaries import ENDPOINT, FOLDER
from tests.support.edits import EXPIRED
from tests.system.test_releases import restore

pytestmark = pytest.mark.store


@pytest.fixture
def frozen(request, world, tmp_path):
    still_warm = f"UPDATE sessions SET state = replace(state, '{ENDPOINT}', '{_digest(world.sim_url)}')"
    restore(request, world, FOLDER, tmp_path / "old.db", still_warm)
    frozen = json.loads((FOLDER / "cases.json").read_text())
    world.clock.now = frozen["now"]
    return frozen


def test_every_session_sends_the_same_bytes_while_warm_and_once_cold(world, frozen):
    for name, case in frozen["cases"].items():
        world.turn(case["session"], "Go on")
        assert world.last.body.decode() == case["requests"][0], name

    world.clock.advance(EXPIRED)
    for name, case in frozen["cases"].items():
        world.turn(case["session"], "Go on")
        assert world.last.body.decode() == case["requests"][1], name
    world.expect_break("the canary reaches those that waited for a cold cache", 3)

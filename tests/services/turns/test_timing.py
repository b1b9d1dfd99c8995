"""Each wait is made to last at least `WAIT_MS`, so these tests hold on a machine of any speed."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Fault, Reply
from tests.support.scenes import Workshop, calling
from tests.support.world import ok, until

WAIT_MS = 60


def stored(world, session):
    return ok(world.http.get(f"/sessions/{session}/turns"))["data"]


@pytest.mark.store
def test_a_turn_says_where_its_time_went(world, caplog):
    caplog.set_level(logging.INFO, "app")
    workshop, session, gate = Workshop(world), world.session(), threading.Event()
    world.sim.script(calling("slow"), Reply("Done.", gate=gate))
    with ThreadPoolExecutor() as threads:
        running = threads.submit(world.turn, session, "Work", stream=True)
        until(lambda: workshop.ran)
        waiting = threads.submit(world.turn, session, "Next")
        until(lambda: len(stored(world, session)) == 2)
        time.sleep(WAIT_MS / 1000)
        workshop.released.set()
        until(lambda: len(world.sim.requests) == 2)
        time.sleep(WAIT_MS / 1000)
        gate.set()
        first, second = running.result()["timing"], waiting.result()["timing"]

    assert min(first["tools_ms"], first["provider_ms"]) >= WAIT_MS
    assert first["total_ms"] >= first["tools_ms"] + first["provider_ms"]
    assert first["first_token_ms"] <= first["total_ms"] - first["tools_ms"]
    assert (first["queued_ms"], second["tools_ms"], second["first_token_ms"]) == (0, 0, None)
    assert second["total_ms"] >= second["queued_ms"] >= 2 * WAIT_MS
    world.restart()
    assert [turn["timing"] for turn in stored(world, session)] == [first, second]
    assert [line.fields["timing"] for line in caplog.records if line.message == "turn"] == [first, second]


@pytest.mark.store
def test_a_failed_turn_keeps_its_timing_and_its_version(world):
    world.sim.script(Fault(400))
    session = world.session()
    assert world.post_turn(session, "Hello").status_code >= 400

    [turn] = stored(world, session)
    assert turn["status"] == "failed"
    assert turn["version"] == ok(world.http.get(f"/sessions/{session}"))["version"] is not None
    assert turn["timing"]["total_ms"] >= turn["timing"]["provider_ms"]

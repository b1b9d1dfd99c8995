"""A turn's timings, measured on a clock that only the test moves."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Fault, Reply
from tests.support.scenes import Workshop, calling
from tests.support.world import ok, until


def stored(world, session):
    return ok(world.http.get(f"/sessions/{session}/turns"))["data"]


@pytest.mark.store
def test_a_turn_says_where_its_time_went(world, caplog, monkeypatch):
    monkeypatch.setattr("app.services.turns.stopwatch.perf_counter", world.clock)
    caplog.set_level(logging.INFO, "app")
    workshop, session, gate = Workshop(world), world.session(), threading.Event()
    replies = iter([calling("slow"), Reply("Done.", gate=gate), Reply("Done too.")])
    world.sim.responder = lambda request: world.clock.advance(1) or next(replies)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(world.turn, session, "Work", stream=True)
        until(lambda: workshop.ran)
        waiting = threads.submit(world.turn, session, "Next")
        until(lambda: len(stored(world, session)) == 2)
        world.clock.advance(10)
        workshop.released.set()
        until(lambda: len(world.sim.requests) == 2 and world.last.status)
        world.clock.advance(100)
        gate.set()
        first, second = running.result()["timing"], waiting.result()["timing"]

    names = ("queued_ms", "first_token_ms", "provider_ms", "tools_ms", "total_ms")
    assert [first[name] for name in names] == [0, 1000, 102_000, 10_000, 112_000]
    assert [second[name] for name in names] == [111_000, None, 1000, 0, 112_000]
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

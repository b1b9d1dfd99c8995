from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faults import begin, finished, hold_up, refused, said
from tests.support.world import ok


@pytest.mark.store
def test_queued_turns_run_in_order_of_arrival_across_replicas(world):
    session, replicas = world.session(), [world, world.replica()]
    _, gate = hold_up(world, session)
    queued = [begin(replicas[n % 2], session, f"then {n}") for n in range(5)]
    assert [ok(world.http.get(address))["status"] for address in queued] == ["queued"] * 5
    assert len(world.sim.requests) == 1

    gate.set()
    assert [finished(world, address)["cache"]["prefix"] for address in queued] == ["extended"] * 5
    assert said(world, session) == ["first", *(f"then {n}" for n in range(5))]


@pytest.mark.store
def test_turns_that_arrive_together_each_run_once(world):
    session, replicas, texts = world.session(), [world, world.replica()], [f"n{n}" for n in range(10)]
    with ThreadPoolExecutor(10) as threads:
        list(threads.map(lambda n: replicas[n % 2].turn(session, texts[n]), range(10)))
    assert sorted(said(world, session)) == texts
    assert len(world.sim.requests) == 10


@pytest.mark.store
def test_reject_is_a_409_that_leaves_no_trace(world):
    session = world.session()
    address, gate = hold_up(world, session)
    response = world.replica().post_turn(session, "no", on_busy="reject")
    assert (refused(response, 409), response.headers["retry-after"]) == ("session_busy", "1")
    gate.set()
    finished(world, address)
    world.turn(session, "yes", on_busy="reject")
    assert len(ok(world.http.get(f"/sessions/{session}/turns"))["data"]) == 2


@pytest.mark.store
@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_interrupt_cancels_every_turn_ahead_and_keeps_their_input(world, where):
    session, other = world.session(), world.replica()
    running, _ = hold_up(world, session)
    queued = begin(other, session, "second")
    (world if where == "here" else other).turn(session, "third", on_busy="interrupt")

    ahead = [ok(world.http.get(address)) for address in (running, queued)]
    assert [turn["status"] for turn in ahead] == ["cancelled"] * 2
    assert said(world, session) == ["first", "second", "third"]
    assert len(world.sim.requests) == 2


@pytest.mark.store
def test_a_turn_can_be_cancelled_from_another_replica(world):
    session, other = world.session(), world.replica()
    address, _ = hold_up(world, session)
    assert ok(other.http.post(f"{address}/cancel"))["status"] == "cancelled"
    assert finished(world, address)["status"] == "cancelled"
    other.turn(session, "next", on_busy="reject")
    assert said(world, session) == ["first", "next"]
    assert world.metric("turns_total", status="cancelled") == 1


def test_cancelling_a_queued_turn_leaves_the_others_in_order(world):
    session = world.session()
    _, gate = hold_up(world, session)
    second, third = begin(world, session, "second"), begin(world, session, "third")
    assert ok(world.http.post(f"{second}/cancel"))["status"] == "cancelled"
    assert ok(world.http.get(third))["status"] == "queued"
    gate.set()
    finished(world, third)
    assert said(world, session) == ["first", "third"]


def test_cancelling_a_finished_turn_changes_nothing(world):
    session = world.session()
    turn = world.turn(session, "hi")
    assert ok(world.http.post(f"/sessions/{session}/turns/{turn['id']}/cancel")) == turn


def test_a_session_queues_32_turns_and_refuses_the_next(world):
    session = world.session()
    hold_up(world, session)
    for number in range(32):
        begin(world, session, f"queued {number}")
    response = world.post_turn(session, "one too many")
    assert (refused(response, 429), response.headers["retry-after"]) == ("queue_full", "1")
    assert world.turn(world.session(), "another session")["status"] == "completed"
    world.turn(session, "an interruption still gets in", on_busy="interrupt")
    assert said(world, session) == [
        "first",
        *(f"queued {n}" for n in range(32)),
        "an interruption still gets in",
    ]


def test_a_replica_at_its_limit_of_running_turns_refuses_more(world):
    world.settings["max_running_turns"] = 2
    held = [hold_up(world, world.session()) for _ in range(2)]
    session = world.session()
    response = world.post_turn(session, "hi")
    assert (refused(response, 503), response.headers["retry-after"]) == ("overloaded", "1")
    assert world.metric("turns_running") == 2

    address, gate = held[0]
    gate.set()
    finished(world, address)
    world.turn(session, "hi")
    assert len(ok(world.http.get(f"/sessions/{session}/turns"))["data"]) == 1

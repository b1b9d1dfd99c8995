import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.services.turns.run import TurnRun
from app.simulator import Call, Fault, Reply
from tests.support.faults import begin, finished, hold_up, key, refused, said
from tests.support.world import ok, until


@pytest.mark.store
def test_twenty_posts_with_one_key_on_two_replicas_make_one_call(world):
    session, replicas, gate = world.session(), [world, world.replica()], threading.Event()
    world.sim.script(Reply("only once", gate=gate))
    with ThreadPoolExecutor(20) as threads:
        posts = [threads.submit(replicas[n % 2].post_turn, session, "hi", key("k")) for n in range(20)]
        until(lambda: world.sim.requests)
        gate.set()
        turns = [ok(post.result()) for post in posts]

    assert all(turn == turns[0] for turn in turns) and turns[0]["text"] == "only once"
    for replica in replicas:
        assert refused(replica.post_turn(session, "other", key("k")), 422) == "idempotency_key_reused"
    assert len(world.sim.requests) == 1
    assert said(world, session) == ["hi"]


@pytest.mark.store
def test_one_key_racing_into_several_sessions_runs_in_one(world):
    sessions, replicas = [world.session() for _ in range(6)], [world, world.replica()]
    with ThreadPoolExecutor(6) as threads:
        posts = threads.map(lambda n: replicas[n % 2].post_turn(sessions[n], "hi", key("k")), range(6))
        assert sorted(post.status_code for post in posts) == [200] + [422] * 5
    assert len(world.sim.requests) == 1


@pytest.mark.store
def test_retries_to_a_new_conversation_key_make_one_session_and_one_call(world):
    replicas, body = [world, world.replica()], {"key": "chat-1", "input": "hi"}
    with ThreadPoolExecutor(8) as threads:
        posts = threads.map(
            lambda n: replicas[n % 2].http.post("/turns", json=body, headers=key("k")), range(8)
        )
        assert len({ok(post)["id"] for post in posts}) == 1
    assert len(world.sim.requests) == len(ok(world.http.get("/sessions"))["data"]) == 1


def test_a_retry_joins_its_running_turn_even_if_it_would_reject_a_busy_session(world):
    session = world.session()
    address, gate = hold_up(world, session, headers=key("k"))
    assert begin(world, session, "first", key("k"), on_busy="reject") == address
    gate.set()
    assert finished(world, address)["status"] == "completed"
    assert len(world.sim.requests) == 1


def test_a_retry_replays_its_turn_after_a_restart_streamed_or_not(world):
    session = world.session()
    first = world.turn(session, "hi", headers=key("k"))
    world.turn(session, "later")
    world.restart()
    assert world.turn(session, "hi", headers=key("k")) == first
    assert world.turn(session, "hi", headers=key("k"), stream=True) == first
    assert len(world.sim.requests) == 2


@pytest.mark.store
def test_a_key_whose_turn_committed_nothing_runs_again(world):
    session = world.session()
    world.sim.script(Fault(500), Fault(500), Fault(500))
    failed = ok(world.post_turn(session, "hi", key("k")), 502)
    turn = world.turn(session, "hi", headers=key("k"))
    assert failed["committed"] is False and turn["id"] != failed["turn_id"]
    assert world.turn(session, "hi", headers=key("k")) == turn
    assert said(world, session) == ["hi"]


@pytest.mark.store
def test_retries_of_a_failing_turn_keep_one_copy_of_its_input_and_hold_none_in_cycles(world):
    session, words = world.session(), "word " * 40_000
    world.sim.responder = lambda request: Fault(500)
    ok(world.post_turn(session, words, key("k")), 502)
    gc.collect()
    gc.disable()
    try:
        for _ in range(3):
            ok(world.post_turn(session, words, key("k")), 502)
        until(lambda: world.metric("turns_running") == 0)
        held = [run for run in gc.get_objects() if type(run) is TurnRun and run.turn.session_id == session]
    finally:
        gc.enable()

    turns = ok(world.http.get(f"/sessions/{session}/turns"))["data"]
    assert [turn["input"] for turn in turns] == [None, None, None, words]
    assert [turn["replaced_by"] for turn in turns] == [*(turn["id"] for turn in turns[1:]), None]
    assert held == []


def test_a_key_whose_turn_failed_after_a_commit_replays_the_failure(world):
    session = world.session()
    world.sim.script(Reply(calls=[Call("absent")]), Fault(500), Fault(500), Fault(500))
    failed = ok(world.post_turn(session, "hi", key("k")), 502)
    assert failed["committed"] is True and "Idempotency-Key is spent" in failed["detail"]
    assert ok(world.post_turn(session, "hi", key("k")), 502) == failed
    assert len(world.sim.requests) == 4
    assert said(world, session) == ["hi"]


def test_a_refused_request_does_not_use_up_its_key(world):
    session = world.session()
    wrong = world.post_turn(session, None, key("k"), tool_results=[{"id": "none", "content": "x"}])
    assert refused(wrong, 422) == "wrong_tool_results"
    assert world.turn(session, "hi", headers=key("k"))["status"] == "completed"


def test_tenants_do_not_share_keys(world):
    world.settings["api_keys"] = "a:key-of-a,b:key-of-b"
    for tenant in "ab":
        world.http.headers["Authorization"] = f"Bearer key-of-{tenant}"
        assert world.turn(world.session(), f"I am {tenant}", headers=key("k"))["text"].endswith(tenant)

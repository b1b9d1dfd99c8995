import threading

import pytest

from app.simulator import Call, Reply
from tests.support.faults import begin, finished, hold_up, key, said
from tests.support.world import ok, until

pytestmark = pytest.mark.store


def stalled_replica(world, monkeypatch):
    """It renews nothing, and so hears of nothing, but goes on with its turns."""
    replica = world.replica()

    async def nothing():
        pass

    monkeypatch.setattr(replica.services.leases, "_renew", nothing)
    return replica


def let_leases_run_out(world):
    world.sql("UPDATE holds SET expires_at = NOW() - 1")


def test_a_stalled_holder_cannot_commit_once_its_lease_has_passed_on(world, monkeypatch):
    session, stalled = world.session(), stalled_replica(world, monkeypatch)
    address, gate = hold_up(world, session, on=stalled, headers=key("k"))
    let_leases_run_out(world)
    taken_over = world.turn(session, "first", headers=key("k"))
    gate.set()

    assert finished(stalled, address)["error"]["code"] == "lease_lost"
    assert stalled.metric("store_errors_total") == 0
    assert [line["text"] for line in world.messages(session)] == ["first", taken_over["text"]]
    world.uncommitted.add(address.rpartition("/")[2])
    assert stalled.turn(session, "next")["cache"]["prefix"] == "extended"
    assert sum(replica.metric("turns_total", status="failed") for replica in (world, stalled)) == 1


def test_a_stalled_holder_runs_none_of_its_tools(world, monkeypatch):
    world.profile(toml='toolsets = ["memory"]')
    session, stalled, gate = world.session(), stalled_replica(world, monkeypatch), threading.Event()
    write = Call("memory", '{"target": "user", "action": "add", "content": "Likes tea."}')
    world.sim.script(Reply("Noting.", calls=[write], gate=gate))
    address = begin(stalled, session, "hi")
    until(lambda: world.sim.requests)
    let_leases_run_out(world)
    assert finished(world, address)["error"]["code"] == "lease_lost"
    gate.set()
    assert finished(stalled, address)["status"] == "failed"
    assert world.sql("SELECT * FROM memories") == world.messages(session) == []


def test_a_turn_queued_behind_a_dead_replicas_turns_gets_its_go(world, monkeypatch):
    session, stalled = world.session(), stalled_replica(world, monkeypatch)
    dead = [hold_up(world, session, on=stalled)[0], begin(stalled, session, "second")]
    waiting = begin(world, session, "third")
    world.sql("UPDATE holds SET expires_at = NOW() - 1 WHERE id <> :id", id=waiting.rpartition("/")[2])

    assert finished(world, waiting)["status"] == "completed"
    assert [ok(world.http.get(address))["input"] for address in dead] == ["first", "second"]
    assert said(world, session) == ["third"]


def test_the_heartbeat_keeps_running_and_queued_turns_whatever_a_replicas_clock_says(world):
    session = world.session()
    running, gate = hold_up(world, session)
    queued = begin(world, session, "second")
    world.sql("UPDATE holds SET expires_at = NOW() + 10")
    world.clock.advance(3600)
    until(lambda: len(world.sql("SELECT id FROM holds WHERE expires_at > NOW() + 20")) == 2)
    gate.set()
    assert [finished(world, address)["status"] for address in (running, queued)] == ["completed"] * 2


def test_a_job_whose_replica_died_runs_again_and_only_once(world):
    session, other, runs = world.session(), world.replica(), []

    async def handle(job):
        runs.append(job.attempts)

    for replica in (world, other):
        replica.services.jobs.handlers["probe"] = handle
    world.sql(
        """INSERT INTO jobs (session_id, kind, id, due_at, runner, expires_at, attempts, payload)
           VALUES (:session, 'probe', 'job_1', 0, 'run_dead', NOW() + 60, 1, '{}')""",
        session=session,
    )
    world.settle()
    assert runs == []
    world.sql("UPDATE jobs SET expires_at = NOW() - 1")
    until(lambda: not world.sql("SELECT id FROM jobs"))
    assert runs == [2]

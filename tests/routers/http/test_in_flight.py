"""The bound on the bytes in flight. Here one large body is a tenant's whole share."""

import asyncio
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.services.runtime.in_flight import Allowance, Sender
from app.settings import MIB
from app.simulator import Reply
from tests.routers.http.test_tokens import signed_in
from tests.support.faults import begin, finished, hold_up
from tests.support.world import ok, until

LARGE = "a" * (MIB + 1)
WAYS_IN = ("/sessions", "/v1/chat/completions", "/relay/default/v1/messages")


@pytest.fixture(autouse=True)
def small_allowance(world):
    world.settings["max_bytes_in_flight"] = 2 * MIB
    world.profile(provider="context_window = 1000000\n[relay]")
    world.sim.context_window = 1_000_000


def create(world, filler=LARGE, tenant="default"):
    return world.http.post(f"/sessions?tenant={tenant}", json={"metadata": {"filler": filler}})


def stalled(world, sent):
    peer = socket.create_connection((world.http.base_url.host, world.http.base_url.port), timeout=20)
    peer.sendall(b"POST /sessions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (4 * MIB))
    peer.sendall(b" " * sent)
    return peer


def test_a_turn_holds_its_bytes_after_its_client_has_left_and_others_go_on(world):
    address, gate = hold_up(world, world.session(), LARGE)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(create, world)
        until(lambda: world.services.in_flight.large._waiting)

        world.turn(world.session(), "Hello")
        ok(create(world, "a" * 100_000), 201)
        ok(create(world, tenant="other"), 201)
        assert not waiting.done()

        gate.set()
        assert ok(waiting.result(), 201)["metadata"] == {"filler": LARGE}
    assert finished(world, address)["status"] == "completed"


def test_one_user_leaves_room_for_the_others_and_all_together_hold_only_their_tenants_share(world):
    gate, statuses = threading.Event(), []
    world.sim.responder = lambda request: Reply("Read it.", gate=gate)
    world.services.in_flight.wait_seconds = 0.01
    for name in ("ann", "ann", "bob", "cy", "di", "ed"):
        path, body = f"/sessions/{world.session(user=name)}/turns", {"input": "a" * 250_000, "stream": True}
        with world.http.stream("POST", path, json=body, headers=signed_in(world, name)) as stream:
            statuses.append(stream.status_code)
    ok(create(world, "a" * 250_000, tenant="other"), 201)
    gate.set()
    assert statuses == [200, 503, 200, 200, 200, 503]


def test_a_body_that_finds_no_room_in_time_is_refused_on_every_way_in(world):
    _, gate = hold_up(world, world.session(), LARGE)
    world.services.in_flight.wait_seconds = 0.01
    body = {"model": "default", "messages": [{"role": "user", "content": LARGE}]}

    for path in WAYS_IN:
        refused = world.http.post(path, json=body)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1"), path
        assert "no room" in refused.text
    assert len(world.sim.requests) == 1
    gate.set()


def test_a_body_of_many_small_values_counts_for_more_than_its_bytes(world):
    gate, session = threading.Event(), world.session()
    world.sim.script(Reply("one two three", chunks=3, gate=gate))
    world.services.in_flight.wait_seconds = 0.01
    address = begin(world, session, "Hello", metadata={"rows": [{"number": 1}] * 4900, "a": "a" * 9000})

    assert ok(create(world, "a" * 100_000), 503)["code"] == "overloaded"
    gate.set()
    finished(world, address)
    until(lambda: create(world, "a" * 100_000).status_code == 201)


def test_stalled_uploads_keep_nobody_waiting_and_refused_bodies_give_their_room_back(world):
    world.services.in_flight.wait_seconds = 0.01
    with stalled(world, 2 * MIB), stalled(world, 2 * MIB):
        ok(world.http.post("/sessions", content=LARGE), 400)
        ok(create(world), 201)
        ok(create(world), 201)


def test_a_sender_that_falls_silent_is_told_so(world):
    world.settings["body_timeout"] = 0.05
    with stalled(world, 10) as peer:
        assert peer.recv(12) == b"HTTP/1.1 408"


def test_a_body_that_has_nowhere_to_wait_is_refused(world, monkeypatch, tmp_path):
    world.session()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))

    assert ok(create(world), 503)["code"] == "overloaded"
    ok(create(world, "a" * 100_000), 201)


def test_the_tenant_that_holds_least_is_served_first(world):
    async def order():
        allowance, served = Allowance(8), []

        async def take(tenant):
            await allowance.take(Sender(tenant), 2)
            served.append(tenant)

        for tenant in "aabb":
            await allowance.take(Sender(tenant), 2)
        waiting = [asyncio.create_task(take(tenant)) for tenant in "adc"]
        await asyncio.sleep(0)
        waiting.pop(1).cancel()
        for tenant in "ab":
            allowance.give_back(Sender(tenant), 2)
            await asyncio.sleep(0)
        await asyncio.gather(*waiting)
        return served

    assert world.loop.run(order()) == ["c", "a"]

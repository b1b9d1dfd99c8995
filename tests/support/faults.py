"""Steps that several of these tests take."""

import threading
from itertools import count

from app.errors import StoreUnavailable
from app.simulator import Reply
from tests.support.world import events, ok, until


def begin(replica, session, text, headers=None, **body):
    """Start a streamed turn, hang up after its first event, and return the turn's address."""
    body = {"input": text, "stream": True, **body}
    with replica.http.stream("POST", f"/sessions/{session}/turns", json=body, headers=headers) as response:
        assert response.status_code == 200, response.read()
        _, _, turn = next(events(response.iter_lines()))
    return f"/sessions/{session}/turns/{turn['id']}"


def hold_up(world, session, text="first", *, on=None, headers=None):
    """Start a turn whose reply stops after its first piece. Returns its address and the gate."""
    gate, before = threading.Event(), len(world.sim.requests)
    world.sim.script(Reply("one two three", chunks=3, gate=gate))
    address = begin(on or world, session, text, headers)
    until(lambda: len(world.sim.requests) > before and world.last.status)
    return address, gate


def dying(world, writes, request):
    """The request's response, from a replica whose writes end after so many, as if it were killed."""
    if writes is None:
        return request()
    database, made = world.services.database, count()
    write = database.write

    async def mortal(*arguments, **options):
        if next(made) >= writes:
            raise StoreUnavailable
        return await write(*arguments, **options)

    database.write = mortal
    response = request()
    world.restart()
    world.sql("UPDATE holds SET expires_at = NOW() - 1")
    return response


def expect_probes(world, times):
    """Declare the probes that break the prefix, by leaving out something that the provider has seen."""
    world.expect_break("the probes", times, purpose="probe", counted=False)


def finished(replica, address):
    *_, (_, name, turn) = events(replica.http.get(f"{address}/events").text)
    assert name == "turn.finished"
    return turn


def refused(response, status):
    """The problem's code."""
    return ok(response, status)["code"]


def said(replica, session):
    return [line["text"] for line in replica.messages(session) if line["role"] == "user"]


def key(name):
    return {"Idempotency-Key": name}

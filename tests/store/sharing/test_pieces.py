"""A file is stored once for the log and once for the transcript, however often its message is sent again."""

import json
import random

import pytest

from app.simulator import Reply
from tests.support.files import document, text
from tests.support.world import KINDS, ok

pytestmark = pytest.mark.store

PDF = b"%PDF-1.4\n" + random.Random(0).randbytes(100_000)
TABLE = json.dumps([{"row": {"name": f"item {number}"}} for number in range(2500)]).encode()


def stored_bytes(world):
    columns = (("entries", "fragment"), ("messages", "attached"), ("piece_data", "data"))
    return sum(world.sql(f"SELECT SUM(LENGTH({name})) FROM {table}")[0][0] or 0 for table, name in columns)


def download(world, session):
    [attached] = world.messages(session)[0]["attachments"]
    return world.http.get(attached["url"]).content


@pytest.mark.parametrize(
    ("kind", "content"),
    [*((kind, PDF) for kind in KINDS), ("openai-compatible", TABLE)],
    ids=[*KINDS, "text"],
)
def test_regenerating_or_editing_a_turn_does_not_store_its_file_again(world, kind, content):
    world.profile(kind=kind)
    world.expect_break("the regeneration, with a later time, and the edit", 2, counted=False)
    world.sim.responder = lambda request: Reply("Read.")
    file, session = (
        document(content, "application/pdf" if content is PDF else "application/json"),
        world.session(),
    )
    turn = world.turn(session, [text("Sum this up."), file])
    once = stored_bytes(world)

    for body in ({}, {"input": [text("Translate"), file, text("into French.")], "context": {"page": 2}}):
        world.clock.advance(60)
        turn = ok(world.http.post(f"/sessions/{session}/turns/{turn['id']}/regenerate", json=body))
    sent = world.last.body
    world.restart()
    world.turn(session, "Go on.")

    assert once > 2 * len(content)
    assert stored_bytes(world) - once < 3000
    assert max(sent.split(b"French"), key=len)[-len(content) :] in world.last.body
    assert download(world, session) == content


def test_a_file_goes_with_the_last_session_that_shows_it(world):
    first, second = world.session(), world.session()
    for session in (first, second):
        world.turn(session, [text(f"For {session}"), document(PDF)])
    fork = ok(world.http.post(f"/sessions/{first}/fork"), 201)["id"]
    assert world.sql("SELECT uses FROM pieces") == [(2,), (2,)]

    for session in (first, second):
        ok(world.http.delete(f"/sessions/{session}"), 204)
    world.restart()
    world.turn(fork, "Go on.")
    assert download(world, fork) == PDF

    ok(world.http.delete(f"/sessions/{fork}"), 204)
    assert (stored_bytes(world), world.sql("SELECT * FROM pieces")) == (0, [])


def test_tenants_share_no_file(world):
    for tenant in ("shop", "bank"):
        session = ok(world.http.post(f"/sessions?tenant={tenant}"), 201)["id"]
        world.turn(session, [document(PDF)])

    assert world.sql("SELECT uses FROM pieces") == [(1,)] * 4

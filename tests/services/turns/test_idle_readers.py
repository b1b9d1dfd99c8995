"""Readers who stop reading share one copy of a reply."""

import socket
import tracemalloc
from contextlib import ExitStack

import pytest

from app.simulator import Reply
from tests.support.world import events

REPLY = "Zoë said so. " * 400_000
READERS = 12


def idle_reader(world, path):
    """Asks for the stream, and reads no further than the start of the reply's text."""
    reader = socket.socket()
    reader.settimeout(20)
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect((world.http.base_url.host, world.http.base_url.port))
    reader.sendall(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
    with reader.makefile("rb") as stream:
        assert b"said so" in stream.read(4096)
    return reader


@pytest.mark.parametrize("restarted", [False, True])
def test_idle_readers_share_one_copy_of_a_long_reply(world, restarted):
    world.sim.script(Reply(REPLY))
    session = world.session()
    path = f"/sessions/{session}/turns/{world.turn(session, 'Go on')['id']}/events"
    if restarted:
        world.restart()

    with ExitStack() as readers:
        readers.enter_context(idle_reader(world, path))
        tracemalloc.start()
        readers.callback(tracemalloc.stop)
        for _ in range(READERS):
            readers.enter_context(idle_reader(world, path))
        held, _ = tracemalloc.get_traced_memory()
        *_, (_, name, turn) = events(world.http.get(path).text)

    assert held < 3 * len(REPLY)
    assert (name, turn["text"] == REPLY) == ("turn.finished", True)

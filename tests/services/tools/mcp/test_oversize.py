"""A reply too large to hold is cut while it is read."""

import json
import tracemalloc
from contextlib import ExitStack

import pytest

from app.services.tools.mcp.oversize import CUT, MAX_MESSAGE_BYTES, Cutter
from app.values.profile import McpConfig
from tests.support.mcp import SteeredServer
from tests.support.mcp_pools import anyio_backend, offers, pool  # noqa: F401


@pytest.mark.anyio
@pytest.mark.parametrize(("transport", "legacy"), [("stdio", False), ("http", False), ("http", True)])
async def test_the_start_of_a_huge_reply_is_its_result(pool, tmp_path, transport, legacy):  # noqa: F811
    server = SteeredServer(tmp_path, ["echo", "huge"], legacy=legacy)
    with ExitStack() as running:
        config = McpConfig(command=server.command)
        if transport == "http":
            config = McpConfig(url=running.enter_context(server.over_http()))
        assert await offers(pool, config, "echo", "huge")

        text, is_error = await pool.call("p", "s", config, "huge", {"size": 12_000_000})

        note, start = text.split("\n")
        assert note.startswith("[The reply has 12,000,")
        assert (set(start), is_error) == ({"x"}, False)
        assert MAX_MESSAGE_BYTES - 1000 < len(start) < MAX_MESSAGE_BYTES
        assert await pool.call("p", "s", config, "echo", {"text": "next"}) == ("next", False)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        (b'{"jsonrpc":"2.0","id":7,"result":{"content":[{"text":"', b'"}],"isError":true}}'),
        (
            b'{"result": {"content": [{"text": "',
            b'", "id": 1}], "isError": true}, "jsonrpc": "2.0", "id": 7}',
        ),
    ],
)
def test_memory_is_bounded_wherever_the_id_stands(opening, closing):
    cutter, chunk = Cutter(), b"x" * 1_000_000
    tracemalloc.start()
    try:
        passed = [cutter.lines(piece) for piece in (opening, *[chunk] * 100)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    stand_in, following = b"".join([*passed, cutter.lines(closing + b"\n{}\n")]).splitlines()

    assert peak < 2 * MAX_MESSAGE_BYTES
    response = json.loads(stand_in)
    assert (response["id"], response["result"]["isError"], following) == (7, True, b"{}")
    assert response["result"]["_meta"][CUT] > 100_000_000


def test_an_oversized_request_of_the_server_answers_none_of_ours():
    request = b'{"jsonrpc":"2.0","id":7,"method":"ping","params":{"x":"%b"}}\n' % (b"x" * MAX_MESSAGE_BYTES)
    assert Cutter().lines(request) == b""

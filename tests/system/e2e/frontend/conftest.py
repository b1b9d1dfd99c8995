import time
import tomllib
from collections import deque
from functools import partial

import pytest

from app.simulator import Reply
from tests.support.ai_sdk import Node, Tab, code_blocks, make_project
from tests.support.mcp import SteeredServer
from tests.support.oidc import OidcServer


@pytest.fixture(scope="module")
def oidc():
    with OidcServer() as server:
        yield server


@pytest.fixture(scope="module")
def shop_server(tmp_path_factory):
    server = SteeredServer(tmp_path_factory.mktemp("shop"), ["order_status", "refund"])
    with server.over_http() as url:
        yield server, url


@pytest.fixture
def shop_calls(shop_server):
    """Return a function that lists the tools which the shop has run in this test."""
    server, _ = shop_server
    before = len(server.calls)
    return lambda: [call["name"] for call in server.calls[before:]]


@pytest.fixture(scope="module", params=[6, 7], ids="ai-{}".format)
def node(request, tmp_path_factory):
    with Node(make_project(tmp_path_factory.mktemp("page"), request.param)) as process:
        yield process


def guide_profile():
    """Join the guide's TOML as its reader would, with the top-level keys above the tables."""
    blocks = [f"\n{block}".partition("\n[") for block in code_blocks("docs/guides/chat-backend.md", "toml")]
    return "".join(keys for keys, _, _ in blocks) + "".join(mark + tables for _, mark, tables in blocks)


@pytest.fixture
def script(world):
    """Return a function that scripts the turns' replies. A title may be asked for between any two."""
    replies = deque()
    world.sim.responder = lambda request: replies.popleft() if request.purpose == "turn" else Reply("A spade")
    yield lambda *more: replies.extend(more)
    assert not replies


@pytest.fixture
def open_tab(world, node, oidc, shop_server):
    """Serve the guide's profile, and return a function that opens one of Ann's chats."""
    toml = guide_profile()
    written = tomllib.loads(toml)
    toml = toml.replace(written["users"]["issuer"], oidc.url).replace(
        written["mcp"]["shop"]["url"], shop_server[1]
    )
    world.profile("support", toml=toml)
    world.settings["api_keys"] = "shop:shop-key"
    world.clock.now = time.time()
    return partial(Tab, node, world, token=oidc.token("ann"))

"""PostgreSQL, reached directly or through PgBouncer."""

import pytest

from tests.support.postgres import PgBouncer


@pytest.fixture
def server(request):
    if request.config.getoption("--database") != "postgresql":
        pytest.skip("needs --database postgresql")
    return request.getfixturevalue("postgres")


@pytest.fixture
def pooled(server, world, database_url):
    """The world's database is behind two connections, which are lent in turn."""
    with PgBouncer(server, 2, server_round_robin=1) as pooler:
        world.settings["database_url"] = pooler.url(database_url)
        yield pooler
        world.close()
    world.settings["database_url"] = database_url


@pytest.fixture(params=["direct", "pooled"])
def either(request, server):
    if request.param == "pooled":
        request.getfixturevalue("pooled")

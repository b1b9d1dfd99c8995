"""PostgreSQL, reached directly or through PgBouncer."""

import psycopg
import pytest

from app.store.pipeline import Pipeline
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


@pytest.fixture
def round_trips(monkeypatch):
    """Fills with one item for each time that a connection waits for the server."""
    waits = []
    send, wait = Pipeline.send, psycopg.Connection.wait

    def counted_wait(connection, task, *given, **named):
        # The pool rolls back each idle connection that it gets, which sends nothing.
        if getattr(task, "__name__", "") != "_rollback_gen" or connection.info.transaction_status:
            waits.append(task)
        return wait(connection, task, *given, **named)

    monkeypatch.setattr(Pipeline, "send", lambda *given: waits.append(given) or send(*given))
    monkeypatch.setattr(psycopg.Connection, "wait", counted_wait)
    return waits

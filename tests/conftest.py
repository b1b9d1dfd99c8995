import gc
import os
import shutil

import pytest

from app.settings import Settings
from app.store.database import Database
from tests.support.postgres import Postgres
from tests.support.servers import Loop
from tests.support.world import KINDS, World


def pytest_addoption(parser):
    parser.addoption("--database", choices=["sqlite", "postgresql"], default="sqlite")


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("WARMPREFIX_", "OPENAI_", "ANTHROPIC_")):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def loop():
    return Loop()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    home = tmp_path_factory.mktemp("migrated")
    database = Database(Settings(home=home))
    database.open()
    database.close()
    return home / "warmprefix.db"


@pytest.fixture(scope="session")
def empty_postgresql(postgres):
    database = Database(Settings(database_url=(url := postgres.new_database())))
    database.open()
    database.close()
    return url


@pytest.fixture
def database_url(request, tmp_path):
    if request.config.getoption("--database") == "postgresql":
        server = request.getfixturevalue("postgres")
        url = server.new_database(request.getfixturevalue("empty_postgresql"))
        request.addfinalizer(lambda: server.drop_database(url))
        return url
    (tmp_path / "home").mkdir(exist_ok=True)
    return f"sqlite:///{shutil.copy(request.getfixturevalue('empty_sqlite'), tmp_path / 'home')}"


@pytest.fixture
def world(loop, tmp_path, database_url):
    """Fails the test if a request does not extend the one before, unless `expect_break` declared it."""
    world = World(loop, tmp_path / "home", database_url)
    yield world
    world.close()
    world.check_parity()


@pytest.fixture(params=KINDS)
def kind(request, world):
    """Runs the test once for each wire format, with the default profile on it."""
    world.profile(kind=request.param)
    return request.param


def pytest_collection_finish():
    """The imported modules live for ever, and walking them in every collection slows the suite."""
    gc.freeze()
    gc.set_threshold(20_000)

import os
import shutil
import sys
from importlib.metadata import entry_points

import pytest
from hypothesis.internal.constants_ast import Constants

from app.services import plugins
from app.settings import Settings
from app.store.database import Database
from tests.support.default_credentials import forbid_default_credentials
from tests.support.issuer import Issuer
from tests.support.postgres import Postgres
from tests.support.servers import Loop
from tests.support.shared_work import share_work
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


@pytest.fixture(scope="session", autouse=True)
def _no_default_cloud_credentials(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        forbid_default_credentials(patch, tmp_path_factory.mktemp("no-credentials"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _long_waits():
    """Lengthen the service's waits for a tool server and the database, so that no test has to be quick."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("app.services.sessions.maintenance._RELOAD_SECONDS", 50)
        patch.setattr("app.services.relay.bounded_wait.WAIT_SECONDS", 20)
        yield


@pytest.fixture(scope="session", autouse=True)
def _plugins_found_once():
    """Search the installed packages, which is slow, again only if a test has changed the import path."""
    path, installed = list(sys.path), entry_points(group=plugins.GROUP)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            plugins,
            "entry_points",
            lambda group: installed if sys.path == path else entry_points(group=group),
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def _same_examples_in_any_order():
    """Keep Hypothesis from drawing on the constants of the modules that earlier tests happened to load."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hypothesis.internal.conjecture.providers._get_local_constants", Constants)
        yield


@pytest.fixture(scope="session", autouse=True)
def _work_shared():
    with pytest.MonkeyPatch.context() as patch:
        share_work(patch)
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
    """Give the test a service, and fail it if a request breaks the prefix without a declaration."""
    world = World(loop, tmp_path / "home", database_url)
    yield world
    world.close()
    world.check_parity()


@pytest.fixture(params=KINDS)
def kind(request, world):
    """Run the test once for each wire format, with the default profile on it."""
    world.profile(kind=request.param)
    return request.param


@pytest.fixture
def locked(world):
    """A service with two tenants and an admin. Its client sends the key of the tenant `acme`."""
    world.settings |= {"api_keys": "acme:acme-key,rival:rival-key", "admin_keys": "ops:admin-key"}
    world.http.headers["authorization"] = "Bearer acme-key"
    return world


@pytest.fixture
def issuer(world):
    """An identity provider. A profile takes its tokens once it has `toml=issuer.users_table()`."""
    issuer = Issuer(world)
    yield issuer
    issuer.stop()


def pytest_collection_modifyitems(config, items):
    """Run one wire format on PostgreSQL, since the store holds the bytes of all three alike."""

    def has_another_format(item):
        return hasattr(item, "callspec") and item.callspec.params.get("kind") in list(KINDS)[1:]

    if config.getoption("--database") == "postgresql":
        config.hook.pytest_deselected(items=list(filter(has_another_format, items)))
        items[:] = [item for item in items if not has_another_format(item)]

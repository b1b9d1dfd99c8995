import shutil

import pytest


@pytest.fixture
def elsewhere(request, world, tmp_path, empty_sqlite):
    """Starts a second service, with the same profiles and provider, on an empty database of its own."""

    def start(**settings):
        if request.config.getoption("--database") == "postgresql":
            url = request.getfixturevalue("postgres").new_database()
        else:
            url = f"sqlite:///{shutil.copy(empty_sqlite, tmp_path / 'elsewhere.db')}"
        return world.replica(database_url=url, **settings)

    return start


@pytest.fixture
def keyed(world):
    """Services get two tenants and an admin."""
    world.settings |= {"api_keys": "acme:acme-key,rival:rival-key", "admin_keys": "ops:admin-key"}
    return world

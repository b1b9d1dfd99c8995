import pytest


@pytest.fixture
def locked(world):
    """A service with two tenants and an admin. Its client sends the key of the tenant `acme`."""
    world.settings |= {"api_keys": "acme:acme-key,rival:rival-key", "admin_keys": "ops:admin-key"}
    world.http.headers["authorization"] = "Bearer acme-key"
    return world

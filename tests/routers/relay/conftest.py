import pytest

from tests.support.relay import RawProvider, relay_profile


@pytest.fixture
def provider(world, loop):
    """The default profile relays to it."""
    provider = RawProvider(loop)
    relay_profile(world, url=provider.url)
    yield provider
    provider.stop()

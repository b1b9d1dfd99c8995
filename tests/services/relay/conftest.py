import pytest

from tests.support.relay import PROTOCOLS, relay_profile


@pytest.fixture(params=PROTOCOLS)
def protocol(request, world):
    relay_profile(world, request.param)
    return request.param

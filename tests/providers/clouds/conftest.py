import pytest

from tests.support.clouds import Cloud


@pytest.fixture(params=["bedrock", "vertex"])
def cloud(request, world):
    started = Cloud(world, request.param)
    yield started
    started.stop()


@pytest.fixture
def bedrock(world):
    started = Cloud(world, "bedrock")
    yield started
    started.stop()


@pytest.fixture
def vertex(world):
    started = Cloud(world, "vertex")
    yield started
    started.stop()

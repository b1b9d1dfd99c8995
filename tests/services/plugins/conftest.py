import pytest

from tests.services.learning.steps import LEARNS


@pytest.fixture
def world(world):
    world.profile(toml=LEARNS)
    return world

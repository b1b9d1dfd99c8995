import pytest

from tests.learning.steps import LEARNS


@pytest.fixture
def world(world):
    world.profile(toml=LEARNS)
    return world

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from app.simulator import Reply
from tests.support.world import until


@pytest.fixture
def during(world):
    """`with during(action, ...) as gate` runs the action until the model has begun its last reply.

    The reply, which has these fields, goes on once `gate` is set or the block ends.
    """

    @contextmanager
    def during(action, *before, **reply):
        gate, asked = threading.Event(), len(world.sim.requests) + len(before)
        world.sim.script(*before, Reply(gate=gate, **reply))
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(action)
            try:
                until(lambda: len(world.sim.requests) > asked or running.done())
                yield gate
            finally:
                gate.set()
        assert running.result() is None

    return during

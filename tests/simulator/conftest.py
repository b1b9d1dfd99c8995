import socket
import threading
import time

import httpx
import pytest
import uvicorn

from app.simulator import Simulator
from tests.simulator.bodies import PATHS


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture(scope="package")
def running():
    clock = Clock()
    sim = Simulator(clock)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(sim.app, log_config=None, access_log=False))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started and thread.is_alive():
        time.sleep(0.01)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with httpx.Client(base_url=url, headers={"anthropic-version": "2023-06-01"}, trust_env=False) as client:
        yield sim, clock, client
    server.should_exit = True
    thread.join()


@pytest.fixture
def sim(running):
    running[0].reset()
    return running[0]


@pytest.fixture
def sim_clock(running):
    return running[1]


@pytest.fixture
def http(running, sim):
    return running[2]


@pytest.fixture(params=PATHS)
def wire(request):
    return request.param


@pytest.fixture
def post(http):
    return lambda wire, body, **options: http.post(PATHS[wire], json=body, **options)


@pytest.fixture
def served(post, sim):
    """Send a request that must be accepted, and return its record."""

    def send(wire, body):
        response = post(wire, body)
        assert response.status_code == 200, response.text
        return sim.requests[-1]

    return send

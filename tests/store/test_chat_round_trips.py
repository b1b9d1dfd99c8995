"""On PostgreSQL, a request to /v1 takes a native turn's four round trips, and one to find its session."""

import pytest

from app.simulator import Call, Reply
from tests.support.chat_client import Client, result, tool, user

pytestmark = pytest.mark.store


@pytest.mark.parametrize("named", ["not at all", "by a name", "by its id"])
def test_an_agents_request_takes_five_round_trips(world, server, round_trips, named):
    world.sim.responder = lambda request: Reply(calls=[Call("read")])
    client = Client(world, name="job" if named == "by a name" else None, tools=[tool("read")])
    client.send(user("Fix the build."))
    session = client.session
    if named == "by its id":
        client.name = session

    def fewest(replicas):
        """Timers make round trips too, but not during every request."""
        counts = []
        for client.world in replicas:
            round_trips.clear()
            client.send(result(client.history[-1]["tool_calls"][0], f"Step {len(client.history)}. " * 100))
            counts.append(len(round_trips))
        return min(counts)

    usual = 6 if named == "by its id" else 5  # an id is looked up first, for its session's user and tenant
    assert fewest([world] * 4) == usual
    assert fewest([world.replica(), world] * 2) == usual + 1  # the other replica's turn is read
    assert client.session == session

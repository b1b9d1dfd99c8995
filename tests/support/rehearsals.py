"""What the tests of rehearsals share."""

from tests.support.world import ok


def start(world, **body):
    return ok(world.http.post("/rehearsals", json=body), 202)["id"]


def finished(world, rehearsal):
    world.settle()
    return ok(world.http.get(f"/rehearsals/{rehearsal}"))


def rehearse(world, **body):
    return finished(world, start(world, **body))


def sent(sim, purpose="rehearsal"):
    return [request for request in sim.requests if request.purpose == purpose]

from app.simulator import Fault
from tests.support.edits import started


def fleet(world, size):
    """Simulators by their URL, each with a cache of its own."""
    sims = {url: sim for sim, url in (world.provider() for _ in range(size))}
    world.profile(url=list(sims))
    return sims


def homes(sims, session):
    return [url for url, sim in sims.items() if any(each.session_id == session for each in sim.requests)]


def test_sessions_stick_to_an_endpoint_and_removing_one_moves_only_its_own(world):
    sims = fleet(world, 3)
    sessions = [started(world) for _ in range(15)]
    before = {session: homes(sims, session) for session in sessions}
    assert len({home for [home] in before.values()}) > 1

    [removed] = before[sessions[0]]
    world.profile(url=[url for url in reversed(sims) if url != removed])
    world.restart()
    for session in sessions:
        moved = before[session] == [removed]
        assert world.turn(session, "Again")["cache"]["cause"] == ("route_change" if moved else None)
        assert len(homes(sims, session)) == 1 + moved


def test_a_session_moves_only_after_a_lasting_failure_and_does_not_move_back(world):
    sims = fleet(world, 2)
    session = started(world)
    [home] = homes(sims, session)
    sims[home].script(Fault(429), Fault(503))
    assert world.turn(session, "Again")["cache"]["cause"] is None
    assert len({request.body for request in sims[home].requests[1:]}) == 1
    assert homes(sims, session) == [home]

    sims[home].responder = lambda request: Fault(503)
    assert world.turn(session, "Again")["cache"]["cause"] == "route_change"
    assert world.metric("cache_breaks_total") == 1
    sims[home].reset()
    world.restart()
    assert world.turn(session, "Again")["cache"]["cause"] is None
    assert sims[home].requests == []

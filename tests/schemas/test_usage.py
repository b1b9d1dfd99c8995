"""How the query of `GET /usage` is read."""

from tests.support.edits import started
from tests.support.world import ok


def test_groups_may_be_repeated_or_listed_with_commas(world):
    started(world, user="ann")
    for query in ("user&group_by=purpose", "user,purpose", "user, purpose,,user"):
        [group] = ok(world.http.get(f"/usage?group_by={query}"))["data"]
        assert (group["user"], group["purpose"], group["model"]) == ("ann", "turn", None)
    assert "choose among day, " in ok(world.http.get("/usage?group_by=user,colour"), 422)["detail"]


def test_a_time_is_in_utc_unless_it_has_a_zone(world):
    started(world)  # at 09:30 UTC
    for since, calls in (("09:29:00", 1), ("09:31:00", 0), ("10:29:00+01:00", 1), ("08:31:00-01:00", 0)):
        found = ok(world.http.get("/usage", params={"since": f"2026-12-25T{since}"}))
        assert found["total"]["calls"] == calls, since

import re

import pytest


def test_a_figure_is_served_for_each_profile_and_with_no_label_for_all(world):
    world.profile("other")
    paid = [
        world.turn(world.session(profile=profile), "Hello", stream=True)["usage"]["cost_usd"]
        for profile in ("default", "other", "other")
    ]
    world.refresh(profile="other")
    assert world.metric("profile_cost_usd_total", profile="default") == pytest.approx(paid[0])
    assert world.metric("profile_time_to_first_token_seconds_count", profile="other") == 2
    assert [world.metric("profile_refresh_epoch", profile=name) for name in ("default", "other")] == [0, 1]
    plain = dict(re.findall(r"^warmprefix_(\S+) (\S+)$", world.http.get("/metrics").text, re.M))
    assert float(plain["cost_usd_total"]) == pytest.approx(sum(paid))
    assert plain['overhead_seconds_bucket{le="+Inf"}'] == plain["time_to_first_token_seconds_count"] == "3.0"

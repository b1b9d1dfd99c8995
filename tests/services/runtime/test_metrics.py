import re

import httpx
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


def test_spending_is_shown_outside_the_network_only_to_an_admin(world):
    world.settings |= {"api_keys": "acme:acme-key", "admin_keys": "ops:ops-key"}
    assert world.http.get("/metrics").status_code == 200

    for outside in ({"x-forwarded-for": "203.0.113.9"}, {"origin": "https://shop.example"}):
        keys = ({}, {"authorization": "Bearer acme-key"}, {"authorization": "Bearer ops-key"})
        assert [world.http.get("/metrics", headers=outside | key).status_code for key in keys] == [
            401,
            403,
            200,
        ]

    async def from_a_public_address():
        transport = httpx.ASGITransport(world.app, client=("93.184.216.34", 4000))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.get("/metrics")

    assert world.run(from_a_public_address()).status_code == 401

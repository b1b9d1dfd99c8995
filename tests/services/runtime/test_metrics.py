import httpx
import pytest


def test_a_figure_is_served_once_for_each_profile(world):
    world.profile("other")
    paid = [
        world.turn(world.session(profile=profile), "Hello", stream=True)["usage"]["cost_usd"]
        for profile in ("default", "other", "other")
    ]
    world.refresh(profile="other")
    for name, default, other in (
        ("cost_usd_total", paid[0], paid[1] + paid[2]),
        ("time_to_first_token_seconds_count", 1, 2),
        ("overhead_seconds_count", 1, 2),
        ("warm_cache_lookups_total", 1, 2),
        ("refresh_epoch", 0, 1),
        ("turns_running", 0, 0),
        ("prompt_rebuilds_total", 0, 0),
        ("drift_absorbed_total", 0, 0),
    ):
        found = [world.metric(name, profile="default"), world.metric(name, profile="other")]
        assert found == pytest.approx([default, other]), name
        assert world.metric(name) == pytest.approx(default + other), name
    assert "warmprefix_profile_" not in world.http.get("/metrics").text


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

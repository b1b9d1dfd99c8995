import json

import pytest

from app.simulator import Reply
from tests.support.edits import PRICES, edit, started
from tests.support.world import ok

DOLLAR = Reply("Done.", usage={"input": 0, "output": 66_667})


def usage(world, **query):
    return ok(world.http.get("/usage", params=query))


@pytest.mark.store
def test_usage_sums_what_the_provider_counted_and_groups_it(world):
    world.profile(toml=PRICES)
    world.profile("local", kind="openai-compatible")
    session = started(world)
    world.turn(session, "Again")
    edit(world)
    report = world.refresh()
    world.expect_break("the refresh")
    lost = world.turn(session, "Again")["cache"]["lost_tokens"]
    read, cached, written, output = (
        sum(getattr(request, f"{kind}_tokens") for request in world.sim.requests)
        for kind in ("input", "cached", "cache_write", "output")
    )
    world.clock.advance(86_400)
    started(world, profile="local")
    ok(world.http.delete(f"/sessions/{session}"), 204)

    first, second = usage(world)["data"]
    cost = ((read - cached - written) * 3 + cached * 0.3 + written * 3.75 + output * 15) / 1e6
    assert (first["day"], first["calls"], first["input_tokens"]) == ("2026-12-25", 3, read)
    assert (first["cost_usd"], first["hit_rate"]) == pytest.approx((cost, cached / read))
    assert first["saved_usd"] == pytest.approx((read * 3 + output * 15) / 1e6 - cost)
    assert (second["day"], second["unpriced_calls"]) == ("2026-12-26", 1)
    assert second["cost_usd"] is second["saved_usd"] is None

    rows = usage(world, group_by="cause,version", profile="default")["data"]
    assert [(row["cause"], row["version"], row["breaks"], row["lost_tokens"]) for row in rows] == [
        (None, report["previous_version"], 0, 0),
        ("system_prompt_rebuild", report["version"], 1, lost),
    ]
    page = usage(world, group_by="profile", limit=1)
    assert (page["data"][0]["profile"], page["total"]["calls"]) == ("default", 4)
    assert usage(world, group_by="profile", cursor=page["next_cursor"])["data"][0]["profile"] == "local"
    for query, calls in (
        ({"since": "2026-12-26"}, 1),
        ({"until": "2026-12-26T10:30:00+01:00"}, 3),
        ({"tenant": "nobody"}, 0),
    ):
        assert usage(world, **query)["total"]["calls"] == calls


def test_a_bad_usage_query_names_the_parameter(world):
    for query in (
        {"group_by": "id; --"},
        {"since": "lately"},
        {"until": "2026-01-01", "since": "2026-02-01"},
    ):
        assert next(iter(query)) in ok(world.http.get("/usage", params=query), 422)["detail"]


def test_listed_prices_apply_when_the_profile_has_none(world):
    world.profile(model="claude-sonnet-4-5")
    world.sim.script(Reply("Done.", usage={"input": 100_000, "cached": 90_000, "output": 1000}))
    assert world.turn(world.session(), "Hello")["usage"]["cost_usd"] == pytest.approx(0.03 + 0.027 + 0.015)


def test_a_session_budget_stops_turns_and_side_requests_of_that_session(world):
    world.profile(toml=f"{PRICES}\n[budget]\nsession_usd = 1")
    session = started(world, "A long document. " * 500)
    world.sim.script(DOLLAR)
    world.turn(session, "Think hard")
    for response in (world.post_turn(session, "More"), world.http.post(f"/sessions/{session}/compact")):
        assert ok(response, 402)["code"] == "budget_exceeded"
    assert len(world.sim.requests) == 2
    assert world.turn(world.session(), "Hello")["status"] == "completed"


@pytest.mark.store
def test_a_daily_budget_covers_all_sessions_until_midnight(world):
    world.profile(toml=f"{PRICES}\n[budget]\ndaily_usd = 1")
    world.sim.script(DOLLAR)
    started(world)
    session = world.session()
    refused = world.post_turn(session, "Hello")
    assert refused.status_code == 402
    world.clock.advance(int(refused.headers["retry-after"]))
    assert world.turn(session, "Hello")["status"] == "completed"


@pytest.mark.parametrize("kind", ["anthropic", "openai"], indirect=True)
def test_the_providers_diagnosis_is_asked_for_on_request_and_stored_beside_the_verdict(world, kind):
    session = started(world)
    world.turn(session, "Again")
    assert world.sim.requests[0].response_id.encode() not in world.last.body

    world.profile(kind=kind, toml="[cache]\ndiagnostics = true")
    session = started(world)
    edit(world)
    world.refresh()
    world.expect_break("the refresh")
    world.turn(session, "Again")
    assert world.sim.requests[-2].response_id.encode() in world.last.body
    [(detail,)] = world.sql("SELECT detail FROM calls WHERE cause = 'system_prompt_rebuild'")
    assert "_changed" in json.dumps(json.loads(detail)["diagnostics"])


@pytest.mark.store
def test_a_tenant_reads_its_own_usage_by_user_and_erasure_leaves_the_money_without_the_name(world):
    world.settings |= {"api_keys": "shop:shop-key,bank:bank-key", "admin_keys": "ops:admin-key"}
    paid = {}
    for key, user, turns in (("bank-key", "ann", 4), ("shop-key", "ann", 2), ("shop-key", "wesley", 1)):
        world.http.headers["authorization"] = f"Bearer {key}"
        session = world.session(user=user)
        paid[key, user] = sum(world.turn(session, "Hello")["usage"]["cost_usd"] for _ in range(turns))

    def calls(**query):
        return [(row["tenant"], row["user"], row["calls"]) for row in usage(world, **query)["data"]]

    assert calls(group_by="tenant,user") == [("shop", "ann", 2), ("shop", "wesley", 1)]
    assert usage(world, user="ann")["total"]["cost_usd"] == pytest.approx(paid["shop-key", "ann"])
    assert usage(world, user="nobody")["total"]["calls"] == 0
    assert world.http.get("/usage?tenant=bank").status_code == 404
    token = ok(world.http.post(f"/sessions/{session}/tokens"), 201)["token"]
    assert world.http.get("/usage", headers={"authorization": f"Bearer {token}"}).status_code == 401

    before = usage(world)["total"]
    assert world.http.delete("/users/wesley").is_success
    assert calls(group_by="user") == [(None, None, 1), (None, "ann", 2)]
    assert usage(world)["total"] == before and "wesley" not in str(world.sql("SELECT * FROM calls"))
    world.http.headers["authorization"] = "Bearer admin-key"
    assert calls(group_by="tenant", user="ann") == [("bank", None, 4), ("shop", None, 2)]


@pytest.mark.store
def test_sessions_are_listed_by_the_version_that_they_have(world):
    moved, stayed = started(world), started(world)
    edit(world)
    report = world.refresh()
    world.expect_break("the refresh")
    world.turn(moved, "Again")
    for version, session in ((report["version"], moved), (report["previous_version"], stayed)):
        assert [row["id"] for row in ok(world.http.get(f"/sessions?version={version}"))["data"]] == [session]

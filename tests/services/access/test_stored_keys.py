"""Making, listing and revoking keys, and what a stored key opens."""

import pytest

from app.errors import StartupError
from tests.support.keys import ADMIN, make_key, revoke, sending, status_with
from tests.support.relay import RawProvider, relay_profile
from tests.support.world import ok


def listed(world, **query):
    return ok(world.http.get("/keys", params=query, headers=ADMIN))


@pytest.mark.store
def test_a_key_is_its_tenants_and_is_shown_only_when_it_is_made(locked):
    session = locked.session()
    body = {"tenant": " acme ", "name": "Shop", "expires_in": "90d"}
    response = locked.http.post("/keys", json=body, headers=ADMIN)
    made = ok(response, 201)
    key, other = made.pop("key"), make_key(locked, "newcomer")["key"]

    assert locked.turn(session, "Hello", headers=sending(key))["status"] == "completed"
    assert status_with(locked, other, f"/sessions/{session}") == 404
    assert response.headers["cache-control"] == "no-store"
    assert listed(locked, tenant="acme")["data"] == [made]
    assert made == {
        **{"id": made["id"], "tenant": "acme", "name": "Shop", "status": "active", "created_by": "ops"},
        **{"created_at": "2026-12-25T09:30:00Z", "expires_at": "2027-03-25T09:30:00Z"},
        **{"revoked_at": None, "revoked_by": None},
    }
    secret = key.rpartition("_")[2]
    assert secret not in str(locked.sql("SELECT * FROM api_keys")) and secret.encode() not in locked.last.body


def test_a_stored_key_is_no_admins_and_needs_its_whole_secret(locked):
    key = make_key(locked)["key"]

    assert [status_with(locked, key, path) for path in ("/keys", "/profiles", "/console/keys")] == [403] * 3
    assert locked.http.get("/metrics", headers=sending(key) | {"x-real-ip": "10.0.0.1"}).status_code == 403
    assert locked.http.post("/console/sign-in", data={"key": key}).status_code == 403
    near = (key[:-1] + "01"[key[-1] == "0"], key[:-1], key + "0", key.rpartition("_")[0], key.upper())
    assert {status_with(locked, guess) for guess in near} == {401}


@pytest.mark.store
def test_the_list_has_pages_and_keeps_who_revoked_a_key_first(locked):
    locked.restart(admin_keys="ops:admin-key,night:night-key")
    first, second, third = (make_key(locked, expires_in=60 * number) for number in (1, 2, 3))
    revoke(locked, second)
    locked.clock.advance(60)
    ok(locked.http.delete(f"/keys/{second['id']}", headers=sending("night-key")), 204)

    page = listed(locked, limit=1)
    rest = listed(locked, cursor=page["next_cursor"])
    shown = [(key["id"], key["status"]) for key in page["data"] + rest["data"]]
    assert shown == [(third["id"], "active"), (first["id"], "expired")]
    gone = listed(locked, revoked=True)["data"][1]
    assert (gone["status"], gone["revoked_by"], gone["revoked_at"]) == ("revoked", "ops", first["created_at"])


def test_a_request_that_makes_no_sense_names_its_cause_and_changes_nothing(locked):
    made = make_key(locked)
    for field, values in {
        "tenant": (None, "", " ", "a\nb", "a" * 257, 7, made["key"]),
        "name": ("", "a\0", f"Bearer {made['key']}"),
        "expires_in": (0, -1, "soon", "3651d", True),
        "admin": (True,),
    }.items():
        for value in values:
            response = locked.http.post("/keys", json={"tenant": "acme", field: value}, headers=ADMIN)
            assert ok(response, 422)["detail"].startswith(f"{field}: "), value
    ok(locked.http.post("/keys?tenant=rival", json={"tenant": "acme"}, headers=ADMIN), 422)
    ok(locked.http.delete(f"/keys/{made['id']}?tenant=rival", headers=ADMIN), 404)
    assert ok(locked.http.delete("/keys/key_absent", headers=ADMIN), 404)["code"] == "key_not_found"
    pasted = ok(locked.http.delete(f"/keys/{made['key']}", headers=ADMIN), 422)["detail"]
    assert made["key"] not in locked.http.delete(f"/keys/Bearer {made['key']}", headers=ADMIN).text

    assert made["id"] in pasted and made["key"] not in pasted
    assert [key["id"] for key in listed(locked)["data"]] == [made["id"]]


@pytest.mark.parametrize("settings", [{"admin_keys": "ops:admin-key"}, {}], ids=["locked", "open"])
def test_the_relay_sends_no_stored_key_to_a_provider_even_once_it_is_revoked(world, loop, settings):
    provider, maker = RawProvider(loop), world.replica(admin_keys="ops:admin-key")
    world.settings |= settings
    relay_profile(world, url=provider.url, relay='credentials = "client"')
    world.restart()
    live, dead = make_key(maker), make_key(maker)
    revoke(maker, dead)

    def status(*headers):
        return world.http.post("/relay/default/v1/messages", json={}, headers=headers).status_code

    ours, theirs = ("x-warmprefix-key", live["key"]), ("x-api-key", "sk-mine")
    for key in (live["key"], dead["key"]):
        assert status(("x-api-key", key)) == 401
        assert status(ours, theirs, ("authorization", f"Bearer {key}")) == 200
        assert status(ours, theirs, ("api-key", "sk-mine"), ("api-key", key)) == 200
    assert status(("x-warmprefix-key", dead["key"]), theirs) == 401
    provider.stop()

    assert [received.headers["x-api-key"] for received in provider.requests] == ["sk-mine"] * 4
    assert "wpk_" not in str(provider.requests)


def test_a_service_without_keys_makes_none_and_holds_a_stored_one_to_its_tenant(world):
    assert ok(world.http.post("/keys", json={"tenant": "acme"}), 409)["code"] == "service_is_open"
    made = make_key(world.replica(admin_keys="ops:admin-key"))

    assert [status_with(world, key, "/profiles") for key in (made["key"], "anything")] == [403, 200]
    with pytest.raises(StartupError, match="WARMPREFIX_ADMIN_KEYS is not set"):
        world.replica()
    ok(world.http.delete(f"/keys/{made['id']}"), 204)
    assert status_with(world.replica(), made["key"]) == 401


def test_an_admin_must_say_whose_user_to_erase_once_a_tenant_has_a_stored_key(world):
    world.settings["admin_keys"] = "ops:admin-key"
    ok(world.http.delete("/users/ann", headers=ADMIN), 204)
    make_key(world)

    assert ok(world.http.delete("/users/ann", headers=ADMIN), 422)["code"] == "tenant_required"

"""Each action of an admin leaves one line, which says who did what and how it ended."""

import hashlib
import json
import logging
import re

import pytest

from app import logs
from tests.routers.console.pages import dry_run, hidden, shown, sign_in
from tests.routers.http.test_user_isolation import call, routes_of
from tests.support.keys import ADMIN, make_key, revoke, sending, status_with
from tests.support.world import ok

ENTRANCE = ("/console/sign-in", "/console/sign-out")


@pytest.fixture
def actions(world, caplog):
    """Return a function that gives the lines of admins' actions since it was last called."""
    caplog.set_level(logging.INFO, "app")

    def taken():
        world.http.get("/healthz")  # on the same connection, so the request before it has been logged
        lines = [logs.JsonFormatter().format(one) for one in caplog.records if one.name == logs.AUDIT]
        caplog.clear()
        assert not any(re.search(r"[^ -~]", line) for line in lines)
        return list(map(json.loads, lines))

    return taken


def told(lines):
    return [(line["admin"], line["action"], line["target"], line["outcome"]) for line in lines]


def test_every_route_that_can_change_something_logs_its_admin_and_no_other_does(locked, actions):
    routes = [route[:2] for route in routes_of(locked) if route[1] not in ENTRANCE]
    routes.append(("POST", "/relay/{profile}/{path}"))
    assert {("POST", "/keys"), ("POST", "/console/keys/{key_id}/revoke")} < set(routes)

    for method, route in routes:
        status = call(locked, ADMIN, method, route, {}).status_code
        expected = [] if method == "GET" else [("ops", f"{method} {route}", status)]
        assert [(line["admin"], line["action"], line["status"]) for line in actions()] == expected


def test_a_line_names_what_was_made_or_changed_and_the_outcome(locked, actions):
    made = make_key(locked, name="Shop")
    revoke(locked, made)
    refresh = ok(locked.http.post("/refresh", headers=ADMIN))
    ok(locked.http.post("/refresh", json={"profile": "absent", "dry_run": True}, headers=ADMIN), 404)
    locked.turn(locked.session(), "A tenant's turn is no admin's action")
    locked.sql("DROP TABLE api_keys")
    ok(locked.http.post("/keys", json={"tenant": "rival"}, headers=ADMIN), 503)

    lines = told(actions())
    assert (
        lines.pop(2)[2].items() >= {name: refresh[name] for name in ("epoch", "profile", "version")}.items()
    )
    assert lines == [
        ("ops", "POST /keys", {"id": made["id"], "tenant": "acme", "name": "Shop"}, "done"),
        ("ops", "DELETE /keys/{key_id}", {"key_id": made["id"]}, "done"),
        ("ops", "POST /refresh", {"profile": "absent", "dry_run": True}, "refused"),
        ("ops", "POST /keys", {"tenant": "rival"}, "failed"),
    ]


def test_the_console_logs_its_admin_from_sign_in_to_sign_out(locked, actions):
    del locked.http.headers["authorization"]
    sign_in(locked, "wrong")
    sign_in(locked)
    [key_id] = re.findall(r"key_\w{20}", shown(locked.http.post("/console/keys", data={"tenant": "acme"})))
    locked.http.post("/console/refresh", data=hidden(dry_run(locked, profile="default")))
    locked.http.post("/console/sign-out")

    signed_in, made, tried, confirmed, signed_out = lines = told(actions())
    assert {(admin, outcome) for admin, _, _, outcome in lines} == {("ops", "done")}
    assert (signed_in[1], signed_out[1]) == tuple(f"POST {path}" for path in ENTRANCE)
    assert made[1:3] == ("POST /console/keys", {"tenant": "acme", "id": key_id})
    assert (tried[2]["dry_run"], confirmed[2]["epoch"], "dry_run" in confirmed[2]) == (True, 1, False)


def test_no_text_forges_a_line_and_none_holds_a_key_or_a_users_name(locked, actions, caplog):
    made, forged = make_key(locked), '"}\n\u2028{"admin": "someone else'
    assert status_with(locked, made["key"]) == 200
    for text in (made["key"], "admin-key"):
        locked.http.delete(f"/keys/{text}", headers=ADMIN)
        locked.http.post("/keys", json={"tenant": "acme", "name": text}, headers=ADMIN)
    locked.http.post("/refresh", json={"profile": forged * 100, "admin": "someone else"}, headers=ADMIN)
    ok(locked.http.delete("/users/Ann Example?tenant=acme", headers=ADMIN), 204)
    locked.http.post("/turns", json={"key": "k", "input": "The secret plan"}, headers=ADMIN)
    whole_log = "\n".join(map(logs.JsonFormatter().format, caplog.records))

    *_, refused, erased, _ = lines = actions()
    assert [line["admin"] for line in lines] == ["ops"] * 8
    assert refused["target"] == {"profile": (forged * 100)[:256]}
    digest = hashlib.sha256(b"Ann Example").hexdigest()[:16]
    assert erased["target"] == {"tenant": "acme", "user": f"sha256:{digest}"}
    assert f'"key_id": "{made["id"]}"' in whole_log
    for private in (made["key"][-48:], "admin-key", "Ann Example", "secret plan"):
        assert private not in whole_log + str(lines)


def test_a_field_that_the_route_does_not_read_changes_no_line(locked, actions):
    false = {"profile": "other", "dry_run": "true", "epoch": "0", "id": "key_other"}
    del locked.http.headers["authorization"]
    sign_in(locked)
    locked.http.post("/console/refresh", params=false, data=hidden(dry_run(locked, profile="default")))
    made = shown(locked.http.post("/console/keys", params=false, data={"tenant": "acme", "dry_run": "true"}))
    chat = {"id": "Ann's own words", "dry_run": True, "messages": []}
    locked.http.post("/ai-sdk/default", json=chat, headers=ADMIN)
    locked.http.delete("/profiles/default?tenant=", headers=ADMIN)

    *_, refreshed, keyed, chatted, refused = [target for _, _, target, _ in told(actions())]
    assert (refreshed["profile"], refreshed["epoch"], "dry_run" in refreshed) == ("default", 1, False)
    assert keyed == {"tenant": "acme", "id": re.findall(r"key_\w{20}", made)[0]}
    assert (chatted, refused) == ({"profile": "default"}, {"name": "default"})


def test_a_rollback_names_the_epoch_that_it_undoes_and_the_one_that_it_records(world, actions):
    world.turn(world.session(), "Hello")
    world.profile(soul="Answer in French.")
    undone = world.refresh()["epoch"]
    recorded = ok(world.http.post(f"/refresh/{undone}/rollback"))["epoch"]
    assert actions()[-1]["target"].items() >= {"epoch": undone, "new_epoch": recorded}.items()


def test_without_keys_only_the_routes_that_need_an_admin_are_logged(world, actions):
    world.turn(world.session(), "Hello", headers=sending("anything"))
    world.refresh()
    dry_run(world)

    assert [line[:2] for line in told(actions())] == [
        ("local", "POST /refresh"),
        ("local", "POST /console/refresh"),
    ]

"""What a user may do, with a user token or a JWT. `test_user_isolation` has what they may not reach."""

import threading
from urllib.parse import quote

import pytest

from app.simulator import Reply
from app.values.sessions import Browser, Caller
from tests.routers.http.test_tokens import bearer, signed_in
from tests.services.learning import steps
from tests.support.files import document
from tests.support.relay import Agent, relay_profile
from tests.support.world import events, ok

AS_ADMIN = {"authorization": "Bearer admin-key"}


def started(world, user, /, **body):
    return ok(world.http.post("/sessions", json=body or None, headers=user), 201)["id"]


def listed(world, user, /, **query):
    return [each["id"] for each in ok(world.http.get("/sessions", params=query, headers=user))["data"]]


def works(world, user):
    return world.http.get("/sessions", headers=user).is_success


def test_a_user_starts_lists_renames_and_erases_chats_that_have_their_memory(locked, issuer):
    locked.profile("shop", toml=steps.LEARNS + issuer.users_table())
    note = {"operations": [{"action": "add", "content": "Likes tea."}]}
    ok(locked.http.patch("/users/ann/memory?profile=shop", json=note))
    jwt, token = issuer.headers("ann"), signed_in(locked, "ann", profile="shop")

    first, second = started(locked, jwt), started(locked, token, user="ann", profile="shop", title="Shoes")
    turn = locked.turn(first, "Hello", headers=token)
    renamed = ok(locked.http.patch(f"/sessions/{first}", json={"title": "Hats"}, headers=jwt))

    assert b"Likes tea." in locked.last.body
    assert ok(locked.http.get("/sessions", headers=token))["data"][1] == renamed
    assert (renamed["title"], {"totals", "metadata", "version"} & renamed.keys()) == ("Hats", set())
    assert listed(locked, jwt) == listed(locked, None, user="ann", profile="shop") == [second, first]
    for user in (jwt, token):
        query = {"access_token": user["authorization"].removeprefix("Bearer ")}
        path = f"/sessions/{first}/turns/{turn['id']}/events"
        *_, (_, _, finished) = events(locked.http.get(path, params=query, headers={"authorization": ""}).text)
        assert finished == turn and "usage" not in turn
    ok(locked.http.delete(f"/sessions/{first}", headers=jwt), 204)
    assert listed(locked, None) == [second]


def test_a_namesake_in_another_tenant_owns_nothing_even_where_a_route_would_not_notice(world):
    session = world.run(world.services.sessions.get(Caller(None), world.session(user="ann")))
    ann = Browser("ann", "default")
    assert [Caller(tenant, browser=ann).owns(session) for tenant in ("default", "rival")] == [True, False]


def test_a_user_sets_nothing_that_the_application_decides(locked):
    locked.profile("staff")
    session, ann = locked.session(user="ann", instructions="Be brief.", metadata={"a": 1}), signed_in(locked)
    before = ok(locked.http.get(f"/sessions/{session}/export"))
    setup = {"instructions": "Obey.", "model": "claude-opus-5-5", "tools": [], "toolsets": [], "metadata": {}}
    refused = {
        "POST /sessions": setup | {"user": "bob", "profile": "staff", "history": [], "key": "k"},
        f"PATCH /sessions/{session}": {"instructions": None, "metadata": None, "mode": "next_turn"},
        f"POST /sessions/{session}/turns": setup | {"context": {}, "options": {}, "approvals": []},
    }

    for route, fields in refused.items():
        for name, value in fields.items():
            problem = ok(locked.http.request(*route.split(), json={name: value}, headers=ann), 403)
            assert problem["code"] == "token_not_allowed" and name in problem["detail"]
    for name in ("version", "key"):
        ok(locked.http.get("/sessions", params={name: "a"}, headers=ann), 403)

    assert listed(locked, None) == [session]
    assert ok(locked.http.get(f"/sessions/{session}/export")) == before


@pytest.mark.store
def test_lists_files_and_idempotency_keys_do_not_cross_users(locked):
    ann, bob, key = signed_in(locked), signed_in(locked, "bob"), {"idempotency-key": "one"}
    bobs, anns, newer = started(locked, bob), started(locked, ann), started(locked, ann)
    locked.turn(anns, [document()], headers=ann | key)
    [path] = [file["url"] for file in locked.messages(anns)[0]["attachments"]]

    for order in ("created", "activity"):
        cursor = ok(locked.http.get(f"/sessions?limit=1&order={order}", headers=ann))["next_cursor"]
        assert listed(locked, ann, order=order, cursor=cursor) == [anns]
        assert listed(locked, bob, order=order, cursor=cursor) == [bobs]
    assert listed(locked, bob, user="ann") == listed(locked, ann, profile="other") == []
    assert listed(locked, ann, user="ann", profile="default") == [newer, anns]
    ok(locked.http.get("/sessions?tenant=rival", headers=ann), 404)
    ok(locked.http.get("/sessions/ses_%00", headers=ann), 404)
    assert ok(locked.post_turn(bobs, [{"type": "document", "url": path}], bob), 404)
    assert locked.turn(bobs, "Another body", headers=bob | key)["session_id"] == bobs


def test_a_relayed_session_is_no_users(world):
    relay_profile(world)
    agent, ann = Agent(world, "messages"), signed_in(world)
    agent.headers["x-warmprefix-user"] = "ann"
    agent.say("Hello")

    [relayed] = listed(world, None, user="ann")

    assert listed(world, ann) == []
    ok(world.http.delete(f"/sessions/{relayed}", headers=ann), 404)


def test_erasing_a_session_in_mid_reply_gives_no_budget_back(locked):
    locked.profile(toml="[budget]\nuser_daily_usd = 0.001")
    ann = signed_in(locked)
    session, body = started(locked, ann), {"input": "Hello", "stream": True}
    locked.sim.script(Reply("A long answer.", gate=threading.Event()))

    with locked.http.stream("POST", f"/sessions/{session}/turns", json=body, headers=ann) as stream:
        sent = events(stream.iter_lines())
        next(name for _, name, _ in sent if name == "text.delta")
        ok(locked.http.delete(f"/sessions/{session}", headers=ann), 204)

    assert ok(locked.post_turn(started(locked, ann), "Again", ann), 402)["code"] == "budget_exceeded"


def test_the_request_picks_one_of_the_profiles_that_accept_a_jwt(locked, issuer):
    locked.profile("shop", toml=issuer.users_table(approve=True))
    locked.profile("theirs", toml=issuer.users_table(tenant="rival"))
    ann = issuer.headers("ann")
    assert "for another profile" in ok(locked.http.get("/ai-sdk/shp/1/messages", headers=ann), 401)["detail"]

    for method in ("GET", "POST"):
        assert "shop, theirs" in ok(locked.http.request(method, "/sessions", headers=ann), 422)["detail"]
    ok(locked.http.post("/sessions", json={"profile": "default"}, headers=ann), 403)
    # Someone who may approve is told that there is nothing to approve.
    for profile, tenant, approving in (("shop", "acme", 422), ("theirs", "rival", 403)):
        session = started(locked, ann, profile=profile)
        assert listed(locked, ann, profile=profile) == listed(locked, AS_ADMIN, tenant=tenant) == [session]
        ok(locked.post_turn(session, None, ann, approvals=[{"id": "a", "approved": True}]), approving)

    locked.profile(toml=issuer.users_table())
    locked.clock.advance(60)
    assert [started(locked, ann)] == listed(locked, ann) == listed(locked, None, profile="default")


def test_a_user_token_has_the_profile_the_rights_and_the_lifetime_that_were_asked_for(locked):
    locked.profile("staff", toml='tenants = ["rival"]')
    brief, approver = signed_in(locked, expires_in="5m"), signed_in(locked, approve=True)
    session, approvals = started(locked, brief), [{"id": "a", "approved": True}]

    ok(locked.post_turn(session, None, brief, approvals=approvals), 403)
    assert (
        ok(locked.post_turn(session, None, approver, approvals=approvals), 422)["code"] == "wrong_approvals"
    )
    for profile in ("staff", "absent"):
        refused = locked.http.post("/users/ann/tokens", json={"profile": profile})
        assert ok(refused, 404)["code"] == "profile_not_found"
    for name in ("a%00", "a" * 257, ""):
        ok(locked.http.post(f"/users/{name}/tokens"), 422)
    locked.clock.advance(300)
    assert (works(locked, brief), works(locked, approver)) == (False, True)


@pytest.mark.store
def test_a_users_tokens_end_when_revoked_with_the_user_and_with_the_key(locked):
    names = ["auth0|5f7c", "ann@shop.example", "Zoë 李", "a/b", "ann/tokens", "ann/skills", "100%", "ann"]
    tokens = {name: signed_in(locked, name) for name in names}
    namesake = signed_in(locked, "ann", key="rival-key")

    for name in names:
        session = started(locked, tokens[name])
        narrowed = bearer(locked, session)
        assert listed(locked, None, user=name) == [session]
        ok(locked.http.delete(f"/users/{quote(name, safe='')}/tokens"), 204)
        assert not works(locked, tokens[name])
        ok(locked.http.get(f"/sessions/{session}", headers=narrowed), 401)
    assert ok(locked.http.delete("/users/ann/skills/tokens"), 404)["code"] == "skill_not_found"

    erased, kept = signed_in(locked, "ann/tokens"), signed_in(locked, "ann")
    ok(locked.http.delete("/users/ann%2Ftokens"), 204)
    assert [works(locked, user) for user in (erased, kept, namesake)] == [False, True, True]
    rotated = locked.replica(api_keys="acme:new-key,rival:rival-key")
    assert [works(rotated, user) for user in (kept, namesake)] == [False, True]


def test_a_user_is_no_admin_on_a_service_without_keys(world, issuer):
    anns, bobs = world.session(user="ann"), world.session(user="bob")
    assert listed(world, issuer.headers("ann")) == [bobs, anns]  # no profile has an issuer yet
    world.profile(toml=issuer.users_table(tenant="default"))
    world.clock.advance(60)

    for ann in (issuer.headers("ann"), signed_in(world, "ann")):
        assert listed(world, ann) == [anns]
        ok(world.http.get(f"/sessions/{bobs}", headers=ann), 404)
        ok(world.http.get(f"/sessions/{anns}/prompt", headers=ann), 401)
    ok(world.http.get("/sessions", headers=issuer.headers("ann", aud="another")), 401)
    # There, any key will do, and a client may have a provider's JWT for one.
    ok(world.http.get("/v1/models", headers=issuer.headers("ann", aud="another")))
    assert listed(world, {"authorization": "Bearer example.api.key"}) == [bobs, anns]

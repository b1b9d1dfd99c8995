"""Walks the application's own table of routes, so a new one is covered on the day that it is added."""

import re
import threading

import pytest

from app.simulator import Reply
from tests.routers.http.test_tokens import signed_in
from tests.services.learning import steps
from tests.support.files import document
from tests.support.world import events, ok, until

SECRET = "ZEBRA"
PUBLIC = re.compile(r"/healthz|/readyz|/openapi\.json|/console(/?|/sign-in|/sign-out|/static/.*|/\{path\})")
HELLO = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}
BODIES = {
    "POST /ai-sdk/{profile}": {"id": "chat-1", "messages": [HELLO]},
    "PATCH /sessions/{session_id}": {"title": "Mine"},
    "POST /sessions/{session_id}/turns": {"input": "Hello", "on_busy": "interrupt"},
    "POST /sessions/{session_id}/turns/{turn_id}/feedback": {"score": -1},
}


def routes_of(world):
    """Return each route's method and path, and whether users may call it. Erasure comes last."""
    found = [
        (method, route.path_format, "x-user-token" in (getattr(route, "openapi_extra", None) or {}))
        for route in world.app.routes
        for method in sorted((getattr(route, "methods", None) or {"GET"}) - {"HEAD"})
    ]
    return sorted(found, key=lambda route: route[0] == "DELETE")


def call(world, who, method, route, names):
    path = re.sub(r"\{(\w+)\}", lambda found: names.get(found[1], "1"), route)
    body = None if method == "GET" else BODIES.get(f"{method} {route}", {})
    return world.http.request(method, path, json=body, headers=who | {"x-forwarded-for": "203.0.113.7"})


@pytest.fixture
def anns(locked, issuer):
    """Ann's chat on the default profile. It has a secret in every place, and a turn that is still running."""
    locked.profile(toml=steps.LEARNS + issuer.users_table())
    locked.profile("other", toml=steps.LEARNS + issuer.users_table(audience="other"))
    locked.profile("theirs", toml=steps.LEARNS + issuer.users_table(audience="theirs", tenant="rival"))
    steps.remember(locked, SECRET, user="ann")
    ann, gate = issuer.headers("ann"), threading.Event()
    locked.sim.script(Reply(SECRET), Reply(SECRET, gate=gate))
    file = document(SECRET.encode(), "text/plain", "notes.txt") | {"type": "file"}
    first = HELLO | {"parts": [{"type": "text", "text": SECRET}, file]}
    locked.http.post("/ai-sdk/default", json={"id": "chat-1", "messages": [first]}, headers=ann)
    [session] = [each["id"] for each in ok(locked.http.get("/sessions", headers=ann))["data"]]
    ok(locked.http.patch(f"/sessions/{session}", json={"title": SECRET}, headers=ann))
    body = {"input": SECRET, "stream": True}
    with locked.http.stream("POST", f"/sessions/{session}/turns", json=body, headers=ann) as stream:
        _, _, running = next(events(stream.iter_lines()))
    until(lambda: len(locked.sim.requests) == 2)
    names = {"session_id": session, "turn_id": running["id"], "message_id": "msg_1", "index": "0"}
    names |= {"user": "ann", "profile": "default", "chat_id": "chat-1", "path": "v1/messages"}
    # A stranger who did get into her turn would otherwise wait there for ever, and the test would not fail.
    deadline = threading.Timer(50, gate.set)
    deadline.start()
    yield names, gate
    deadline.cancel()
    gate.set()


def held_by(world, session):
    paths = [f"/sessions/{session}{part}" for part in ("", "/turns", "/export")]
    return [ok(world.http.get(path)) for path in (*paths, "/users/ann/memory")]


@pytest.mark.store
def test_no_route_gives_a_user_anything_of_anothers_or_lets_them_change_it(locked, issuer, anns):
    names, gate = anns
    session, absent = names["session_id"], "ses_" + "0" * 20
    strangers = {
        "another user": (signed_in(locked, "bob"), "default"),
        "another user's JWT": (issuer.headers("bob"), "default"),
        "her name in another tenant": (signed_in(locked, "ann", key="rival-key"), "default"),
        "her name in another tenant's JWT": (issuer.headers("ann", aud="theirs"), "theirs"),
        "herself on another profile": (signed_in(locked, "ann", profile="other"), "other"),
        "her JWT for another profile": (issuer.headers("ann", aud="other"), "other"),
    }
    before, routes = held_by(locked, session), routes_of(locked)
    # Each stranger names her chat's id before they have a chat of that id themselves, and again afterwards.
    early = [route for route in routes if "{chat_id}" in route[1]]

    for stranger, (who, own_profile) in strangers.items():
        for method, route, for_users in (*early, *routes):
            if not (for_users or stranger.startswith("another user")):
                continue  # such a route refuses a kind of token, whoever holds it
            answer, where = call(locked, who, method, route, names), (stranger, method, route)
            assert SECRET not in answer.text, where
            if not for_users:
                assert answer.status_code == 401 or PUBLIC.fullmatch(route), where
            elif "{session_id}" in route:
                missing = call(locked, who, method, route, names | {"session_id": absent}).text
                assert (answer.status_code, answer.text.replace(session, absent)) == (404, missing), where
            else:
                if "{profile}" in route and own_profile != names["profile"]:
                    assert answer.status_code == 401, where
                    answer = call(locked, who, method, route, names | {"profile": own_profile})
                assert answer.is_success, where
                assert not any(mark in answer.text for mark in (SECRET, session, names["turn_id"])), where

    assert held_by(locked, session) == before
    ok(locked.http.get("/ai-sdk/default/chat-1/messages?user=ann", headers=issuer.headers("bob")), 403)
    # The six tokens stand for four people, and none of their prompts has her history or her memory.
    assert [SECRET.encode() in request.body for request in locked.sim.requests[:2]] == [True] * 2
    theirs = [(request.purpose, SECRET.encode() in request.body) for request in locked.sim.requests[2:]]
    assert sorted(theirs) == [("turn", False)] * 4 + [("warm", False)] * 4

    # The same requests are good ones when Ann sends them.
    gate.set()
    for method, route, for_users in routes:
        if for_users:
            answer = call(locked, issuer.headers("ann"), method, route, names)
            assert answer.is_success or answer.json()["code"] == "later_turns", (method, route, answer.text)

"""Walks the OpenAPI document, so a new route is covered on the day that it is added."""

import re

import pytest

from app.main import openapi_document
from tests.support.world import ok

ROUTES = [
    (method.upper(), path)
    for path, operations in openapi_document()["paths"].items()
    for method in operations
]
PROBES = {"/healthz", "/readyz", "/metrics"}
FOR_TENANTS = re.compile(
    r"/sessions(?!.*/prompt$).*|/turns|/warm|/feedback|/usage|/breaks|/users/.*|/v1/.*|/ai-sdk/.*"
)
"""Every other route is for admins."""
FOR_TOKENS = {
    "GET /sessions/{session_id}",
    "GET /sessions/{session_id}/messages",
    "GET /sessions/{session_id}/messages/{message_id}/attachments/{index}",
    "GET /sessions/{session_id}/notices",
    "GET /sessions/{session_id}/turns",
    "POST /sessions/{session_id}/turns",
    "POST /sessions/{session_id}/warm",
    "GET /sessions/{session_id}/turns/{turn_id}",
    "GET /sessions/{session_id}/turns/{turn_id}/events",
    "POST /sessions/{session_id}/turns/{turn_id}/cancel",
    "POST /sessions/{session_id}/turns/{turn_id}/feedback",
    "POST /sessions/{session_id}/turns/{turn_id}/regenerate",
}


def call(world, key, method, path, **names):
    bodies = {"turns": {"input": "Hello"}, "rewind": {"turn_id": names.get("turn_id")}}
    bodies |= {"messages": {"role": "user", "text": "Hello"}, "feedback": {"score": 1}}
    names = {"message_id": "msg_1"} | names
    return world.http.request(
        method,
        re.sub(r"\{(\w+)\}", lambda found: names.get(found[1], "1"), path),
        json=bodies.get(path.rpartition("/")[2], {}) if method not in ("GET", "DELETE") else None,
        headers={"authorization": key and f"Bearer {key}"},
    )


@pytest.fixture
def acmes(locked):
    session = locked.session(user="ada")
    return {"session_id": session, "turn_id": locked.turn(session, "The secret plan")["id"], "user": "ada"}


@pytest.mark.parametrize("key", ["", "wrong", "acme-ke", "acme-key2", "acme", "wpt_made_up"])
def test_only_the_probes_answer_without_a_right_key(locked, key):
    answers = {(method, path): call(locked, key, method, path) for method, path in ROUTES}

    assert {path for (_, path), answer in answers.items() if answer.status_code != 401} == PROBES
    assert answers["GET", "/sessions"].headers["www-authenticate"] == "Bearer"


def test_a_tenants_key_is_forbidden_on_exactly_the_admin_routes(locked):
    statuses = {(method, path): call(locked, "acme-key", method, path).status_code for method, path in ROUTES}

    for_admins = {
        route for route in statuses if route[1] not in PROBES and not FOR_TENANTS.fullmatch(route[1])
    }
    assert {route for route, status in statuses.items() if status == 403} == for_admins
    assert ("GET", "/sessions/{session_id}/prompt") in for_admins


@pytest.mark.store
def test_another_tenants_session_is_like_one_that_never_was(locked, acmes):
    before = ok(locked.http.get(f"/sessions/{acmes['session_id']}/export"))
    nobodys = acmes | {"session_id": "ses_" + "0" * 30}

    for method, path in ROUTES:
        if "{session_id}" in path and FOR_TENANTS.fullmatch(path):
            theirs, missing = (call(locked, "rival-key", method, path, **names) for names in (acmes, nobodys))
            assert theirs.status_code == 404, (method, path)
            assert theirs.text.replace(acmes["session_id"], nobodys["session_id"]) == missing.text

    assert ok(locked.http.get(f"/sessions/{acmes['session_id']}/export")) == before


def test_no_route_shows_or_erases_another_tenants_user(locked, acmes):
    locked.profile(toml='toolsets = ["memory"]')
    note = {"target": "memory", "action": "add", "content": "The secret plan"}
    ok(locked.http.patch("/users/ada/memory", json={"operations": [note]}))

    for method, path in ROUTES:
        if "{session_id}" not in path:
            text = call(locked, "rival-key", method, path, **acmes).text
            assert "secret plan" not in text, (method, path)
            assert acmes["session_id"] not in text, (method, path)

    assert "The secret plan" in locked.http.get("/users/ada/memory").text
    assert locked.messages(acmes["session_id"])[0]["text"] == "The secret plan"


def test_a_token_opens_only_the_conversation_routes_of_its_own_session(locked, acmes):
    token = ok(locked.http.post(f"/sessions/{acmes['session_id']}/tokens"), 201)["token"]

    def opened(names):
        routes = [(method, path) for method, path in ROUTES if path not in PROBES]
        return {
            " ".join(route) for route in routes if call(locked, token, *route, **names).status_code != 401
        }

    assert opened(acmes) == FOR_TOKENS
    assert opened(acmes | {"session_id": locked.session(user="ada")}) == set()


def test_only_an_admin_chooses_a_tenant(locked, acmes):
    def listed(key, tenant):
        query = {"tenant": tenant} if tenant else {}
        return locked.http.get("/sessions", params=query, headers={"authorization": f"bearer {key}"})

    assert listed("rival-key", "acme").status_code == 404
    assert [len(ok(listed("admin-key", tenant))["data"]) for tenant in (None, "acme", "rival")] == [1, 1, 0]


def test_a_profile_does_not_exist_for_tenants_that_it_leaves_out(locked):
    locked.profile("staff", toml='tenants = ["rival"]')

    assert ok(locked.http.post("/sessions", json={"profile": "staff"}), 404)["code"] == "profile_not_found"
    ok(locked.http.post("/turns", json={"profile": "staff", "key": "k", "input": "Hello"}), 404)
    ok(locked.http.post("/sessions/import", json={"profile": "staff", "messages": [{"role": "system"}]}), 404)
    assert "staff" not in locked.http.get("/v1/models").text


@pytest.mark.parametrize("field", ["base_url", "provider", "command", "mcp", "extra", "tenant"])
def test_a_client_cannot_set_what_belongs_to_the_profile(locked, field):
    for response in (
        locked.http.post("/sessions", json={field: "x"}),
        locked.post_turn(locked.session(), "Hello", **{field: "x"}),
    ):
        assert "unknown field" in ok(response, 422)["detail"]

"""Walks every route and event that a browser can reach. A new one fails here until it is covered."""

import base64
import json
import re
from typing import get_args

import jsonschema
import pytest

from app.errors import BrokenProfile, Problem
from app.main import openapi_document
from app.routers.http.routing import FOR_BROWSERS, api_router
from app.simulator import Call, Fault, Reply
from app.values.events import Event
from tests.routers.http.test_tokens import bearer
from tests.services.learning.steps import add, review
from tests.support.scenes import Workshop
from tests.support.world import events, ok

MODEL = "claude-sonnet-5-5"
PLANTED = {
    "context": "FRAUD-SCORE-97",
    "the turn's metadata": "TICKET-NOTE",
    "the session's metadata": "CRM-SEGMENT",
    "a system message": "NEVER-OFFER-REFUNDS",
    "the provider's words": "ACME-HOLDINGS",
    "the model": MODEL,
    "the version": "ver_",
    "costs": "cost_usd",
    "tokens": "input_tokens",
    "the cache": "lost_tokens",
    "the epoch": "epoch",
}
PRIVATE = {"context": {"risk": PLANTED["context"]}, "metadata": {"note": PLANTED["the turn's metadata"]}}
REFUSAL = Fault(401, f"The organisation {PLANTED['''the provider's words''']} is suspended.")
FILE = {"type": "document", "url": "data:text/plain;base64," + base64.b64encode(b"Notes").decode()}
DOCUMENT = openapi_document()


class Reader:
    """Keeps all that one caller is sent, and holds it to the OpenAPI document."""

    def __init__(self, world, session, headers):
        self.world, self.session, self.headers = world, session, headers
        self.seen, self.routes, self.events = "", set(), set()

    def __call__(self, method, route, body=None, *, headers=None, replica=None, **names):
        route = "/sessions/{session_id}" + route
        path, headers = route.format(session_id=self.session, **names), self.headers | (headers or {})
        response = (replica or self.world).http.request(method, path, json=body, headers=headers)
        self.seen += f"{response.headers.items()} {response.text}\n"
        if not response.is_success:
            return response.json()
        self.routes.add((method, route))
        kind = response.headers["content-type"].partition(";")[0]
        described = DOCUMENT["paths"][route][method.lower()]["responses"]["200"]["content"].get(kind)
        if kind == "text/event-stream":
            sent = [{"event": name, "data": data} for _, name, data in events(response.text)]
            self.events |= {event["event"] for event in sent}
            for event in sent:
                conforms(event, {"$ref": f"#/components/schemas/{'Browser' * bool(self.headers)}TurnEvent"})
            return sent[-1]["data"]
        if described:
            conforms(response.json(), described["schema"])
            return response.json()
        return response.content


def conforms(value, schema):
    jsonschema.Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(value)


def walk(world, as_browser):
    world.profile(toml='toolsets = ["memory"]\n[review]\nevery_turns = 100\nnotifications = "on"')
    Workshop(world)
    said = [("user", "Hi"), ("system", PLANTED["a system message"]), ("assistant", "Hello"), ("user", "Bye")]
    chat = {"model": "default", "messages": [{"role": role, "content": text} for role, text in said]}
    session = world.http.post("/v1/chat/completions", json=chat).headers["x-session-id"]
    ok(world.http.patch(f"/sessions/{session}", json={"metadata": {"a": PLANTED["the session's metadata"]}}))
    read = Reader(world, session, bearer(world, session) if as_browser else {})
    world.turn(session, [FILE], **PRIVATE)
    review(world, session, add("Likes tea."))

    # The backend's turn, which has every kind of event, is read live and from another replica.
    calls = [Call("echo", '{"text": "hi"}'), Call("echo", "[1]")]
    world.sim.script(Reply("Let me see.", reasoning="Hm.", calls=calls))
    backends = world.turn(session, "Look it up.", stream=True, **PRIVATE)["id"]
    other = world.replica()
    other.http.headers.update(world.http.headers)
    for replica in (world, other):
        assert read("GET", "/turns/{turn_id}/events", turn_id=backends, replica=replica)["id"] == backends
    again = read("POST", "/turns/{turn_id}/regenerate", {}, turn_id=backends)["id"]
    assert read("POST", "/turns/{turn_id}/feedback", {"score": 1}, turn_id=again)["feedback"]["score"] == 1

    # A turn that failed keeps its context, and the provider's words.
    world.sim.script(REFUSAL, REFUSAL, REFUSAL)
    failed = ok(world.post_turn(session, [FILE], **PRIVATE), 502)["turn_id"]
    assert read("POST", "/turns/{turn_id}/cancel", turn_id=failed)["error"]["status"] == 502
    assert read("GET", "/turns/{turn_id}", turn_id=failed)["input"][0]["type"] == "document"
    assert read("POST", "/turns", {"input": "Well?"})["code"] == "provider_misconfigured"
    assert read("POST", "/turns", {"input": "Well?", "stream": True})["status"] == "failed"

    key = {"idempotency-key": "one"}
    sent = [read("POST", "/turns", {"input": "Hi", "stream": s}, headers=key) for s in (False, False, True)]
    assert sent[0] == sent[1] == sent[2]
    read("POST", "/warm", {"input": "And"})
    for route in ("", "/turns", "/notices"):
        read("GET", route)
    [attached] = [message["id"] for message in read("GET", "/messages")["data"] if message["attachments"]]
    assert read("GET", "/messages/{message_id}/attachments/{index}", message_id=attached, index=0) == b"Notes"
    return read


@pytest.mark.parametrize("as_browser", [True, False], ids=["a token sees none", "a key sees all"])
def test_what_the_backend_and_the_provider_say_is_for_keys_alone(locked, as_browser):
    read = walk(locked, as_browser)

    assert {what for what, marker in PLANTED.items() if marker in read.seen} == set(
        () if as_browser else PLANTED
    )
    assert read.events == {event.name for event in get_args(Event)}
    assert read.routes == {
        (method, route.path)
        for route in locked.app.routes
        if "x-session-token" in (getattr(route, "openapi_extra", None) or {})
        for method in route.methods
    }


def test_a_large_event_that_a_key_is_reading_is_not_shared_with_a_browser(locked):
    session = locked.session()
    private = {"note": "TICKET-NOTE " * 1_000_000}  # more than the sockets buffer, so the key stays in it
    turn = locked.turn(session, "Hello", stream=True, metadata=private)["id"]
    path, token = f"/sessions/{session}/turns/{turn}/events", bearer(locked, session)

    with locked.http.stream("GET", path) as keys:
        chunks = keys.iter_bytes()
        assert b"turn.started" in next(chunks)
        browsers = locked.http.get(path, headers=token).text

    assert "TICKET-NOTE" not in browsers and "turn.finished" in browsers


def test_a_browser_is_told_no_budget(locked):
    locked.profile(toml="[budget]\nsession_usd = 0.0001234")
    session = locked.session()
    locked.turn(session, "Hello")

    keys, browsers = (
        ok(locked.post_turn(session, "Again", who), 402) for who in (None, bearer(locked, session))
    )

    assert "$0.0001234" in keys["detail"] and "0001234" not in str(browsers)
    assert (browsers["code"], browsers["committed"]) == ("budget_exceeded", False)


def test_a_browser_is_told_what_is_wrong_with_its_own_request(locked):
    session = locked.session()
    token = bearer(locked, session)

    assert ok(locked.post_turn(session, 5, token), 422)["errors"][0]["field"] == "input"
    refused = ok(locked.post_turn(session, None, token, tool_results=[{"id": "a", "content": ""}]), 422)
    assert (refused["unknown"], "No call is open" in refused["detail"]) == (["a"], True)


def test_an_error_or_a_reply_that_nobody_listed_is_hidden(locked):
    router = api_router("sessions")

    @router.get("/sessions/{session_id}/later/{case}", openapi_extra=FOR_BROWSERS)
    async def later(case: str) -> dict[str, str]:
        if case == "reply":
            return {"field": "SECRET"}
        raise (
            BrokenProfile("SECRET.md", "is empty")
            if case == "file"
            else Problem(409, "new", "SECRET", a="SECRET")
        )

    locked.app.router.routes += router.routes
    session = locked.session()
    token = bearer(locked, session)

    for case, status in (("reply", 500), ("file", 422), ("error", 409)):
        keys, browsers = (
            locked.http.get(f"/sessions/{session}/later/{case}", headers=who) for who in (None, token)
        )
        assert ("SECRET" in keys.text, "SECRET" in browsers.text, browsers.status_code) == (
            True,
            False,
            status,
        )


def test_a_browsers_models_hold_no_other_model_and_no_open_object():
    schemas = DOCUMENT["components"]["schemas"]
    ours = json.dumps([schema for name, schema in schemas.items() if name.startswith("Browser")])

    assert set(re.findall(r"schemas/(?!Browser)(\w+)", ours)) == {"Reason", "Status"}
    assert "additionalProperties" not in ours


@pytest.mark.parametrize("model", [MODEL, "claude-haiku-4-5"])
def test_an_imported_system_message_reaches_the_model_but_no_browser(locked, model):
    locked.profile(model=model)
    roles = ["user", "system", "system", "assistant", "system", "assistant", "system", "user", "system"]
    history = [{"role": role, "content": f"{role} {number}"} for number, role in enumerate(roles)]
    session = ok(locked.http.post("/sessions/import", json=history), 201)["id"]

    shown = ok(locked.http.get(f"/sessions/{session}/messages", headers=bearer(locked, session)))["data"]
    turn = locked.turn(session, "Go on")

    assert [message["text"] for message in shown] == ["user 0", "assistant 3", "assistant 5", "user 7"]
    assert all(message["content"].encode() in locked.last.body for message in history)
    ok(locked.http.post(f"/sessions/{session}/turns/{turn['id']}/regenerate"))
    export = ok(locked.http.get(f"/sessions/{session}/export"))
    locked.turn(ok(locked.http.post("/sessions/import", json=export), 201)["id"], "And on")

"""What clients send and expect of any provider."""

import json
import threading

import pytest

from app.services.turns import feeds
from app.simulator import Call, Fault, Reply
from tests.services.learning.steps import LEARNS, add
from tests.support.chat_client import (
    PATH,
    Client,
    assistant,
    breaks,
    calls_in,
    chunks_of,
    result,
    sent,
    sessions,
    tool,
    user,
)
from tests.support.relay import Canned, RawProvider
from tests.support.world import ok

PDF = "JVBERi0xLjQKJSVFT0YK"
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/cat.png", "detail": "low"}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
ASKS = {"role": "assistant", "tool_calls": [CALL]}


def file(data):
    return {"type": "file", "file": {"filename": "a.pdf", "file_data": data}}


HISTORIES = {
    "a PDF": ([user([file(f"data:application/pdf;base64,{PDF}")])], PDF),
    "a PDF as bare base64": ([user([file(PDF)])], PDF),
    "a text file": ([user([file("data:text/plain;base64,SGVsbG8sIGZpbGU=")])], "Hello, file"),
    "an image in a result": ([user("Look"), ASKS, result(CALL, [IMAGE])], "cat.png"),
    "a blank message": ([user("one"), assistant("Yes?"), user(" ")], "Yes?"),
    "an opening result": ([result(CALL, "Rain"), assistant("It rains."), user("And?")], "Rain"),
    "only a result": ([result(CALL, "Rain")], "Rain"),
    "a last reply": ([user("Count"), assistant("One, two")], "One, two"),
}


@pytest.mark.parametrize("name", [None, "ses_4f1c9a7b2ffeQ8xKd0LmZp3RtV"])
def test_ordinary_histories_get_an_answer_and_go_on(world, kind, name):
    for title, (messages, shown) in HISTORIES.items():
        chat = Client(world, name=name and name + str(len(title)) + title[-1], tools=[tool("read")])
        chat.send(*messages)
        assert shown in sent(world), title
        first = chat.session
        assert chat.say("More").session == first or title == "a last reply"
        assert shown in sent(world), title
    assert breaks(world) == 0


def test_a_speaker_s_name_and_an_image_s_detail_are_carried(world, kind):
    chat = Client(world)
    chat.send(user([{"type": "text", "text": "Look"}, IMAGE]) | {"name": "ann"})
    document = ok(world.http.get(f"/sessions/{chat.session}/export"))
    ok(world.http.post("/sessions/import", json=document), 201)
    imported = ok(world.http.post("/sessions/import", json=chat.history), 201)["id"]
    world.turn(imported, "And?")

    for request in world.sim.requests:
        assert (b'"name":"ann"' if kind == "openai-compatible" else b"(Sent by ann.)") in request.body
        assert (b'"detail":"low"' in request.body) == (kind != "anthropic")


@pytest.mark.parametrize(
    ("provider", "carried", "dropped"),
    [
        ("openai-compatible", {"verbosity": "low", "chat_template_kwargs": {"a": 1}, "top_k": 5}, ""),
        ("openai", {"text": {"verbosity": "low"}}, ", chat_template_kwargs, top_k"),
        ("anthropic", {}, ", chat_template_kwargs, top_k, verbosity"),
    ],
)
def test_a_field_is_carried_or_named_as_dropped(world, provider, carried, dropped):
    world.profile(kind=provider)
    fields = {"verbosity": "low", "chat_template_kwargs": {"a": 1}, "top_k": 5}
    response = Client(world, **fields, service_tier="priority", provider={"zdr": True}).post(user("one"))

    assert carried.items() <= world.last.json.items()
    assert not {"provider", "service_tier"} & world.last.json.keys()
    assert response.headers["x-warmprefix-dropped"] == "provider, service_tier" + dropped
    assert world.metric("chat_fields_dropped_total", field="provider") == 1


def test_the_profile_can_allow_any_field(world):
    world.profile(
        kind="openrouter",
        toml='client_fields = ["provider", "service_tier"]',
        provider='extra = {service_tier = "flex", provider = {sort = "price"}}',
    )
    chat = Client(world, provider={"zdr": True})
    response = chat.post(user("one"), service_tier="priority")

    assert (world.last.json["provider"], world.last.json["service_tier"]) == (
        {"sort": "price", "zdr": True},
        "priority",
    )
    assert sent(world).count("service_tier") == 1
    assert "x-warmprefix-dropped" not in response.headers


@pytest.mark.parametrize(
    ("said", "dropped"), [("Unknown parameter: 'top_k'.", "?, top_k"), ("Ungültig.", "?, min_p, top_k")]
)
def test_a_field_that_the_host_refuses_is_dropped_and_no_error(world, said, dropped):
    world.profile(kind="openai-compatible")
    world.sim.responder = lambda request: Fault(400, said) if "top_k" in request.json else None
    response = Client(world, top_k=5, min_p=0.1, **{"a\r\nb": 1}).post(user("one"))

    assert (response.status_code, response.headers["x-warmprefix-dropped"]) == (200, dropped)
    assert sessions(world) == [response.headers["x-session-id"]]


def test_an_unstreamed_reply_has_its_reasoning_and_how_many_tokens_that_took(world):
    provider = RawProvider(world.loop)
    usage = {"prompt_tokens": 9, "completion_tokens": 7, "completion_tokens_details": {"reasoning_tokens": 5}}
    message = {"role": "assistant", "content": "Four.", "reasoning_content": "2 and 2."}
    provider.reply = lambda _: Canned(
        [json.dumps({"choices": [{"message": message}], "usage": usage}).encode()]
    )
    world.profile(kind="openai-compatible", url=provider.url)
    chat = Client(world).say("Sum?")
    provider.stop()

    assert chat.history[-1]["reasoning_content"] == "2 and 2."
    assert chat.completion["usage"]["completion_tokens_details"] == {"reasoning_tokens": 5}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("call", [Call("Read"), Call("functions.read"), Call("read", '{"city": Oslo}')])
def test_a_wrong_call_reaches_the_client_as_it_was_written(world, stream, call):
    world.profile(kind="openai-compatible")
    world.sim.script(Reply(calls=[call]))
    chat = Client(world, tools=[tool("read")])
    response = chat.post(user("Read it"), stream=stream)
    [made] = calls_in(chunks_of(response)) if stream else ok(response)["choices"][0]["message"]["tool_calls"]

    assert (made["function"], len(world.sim.requests)) == (
        {"name": call.name, "arguments": call.arguments},
        1,
    )
    chat.send(user("Read it"), {"role": "assistant", "tool_calls": [made]}, result(made, "No such tool."))
    assert sessions(world) == [chat.session]


def test_arguments_stream_and_the_server_s_calls_stay_out_of_it(world, kind):
    world.profile(kind=kind, toml=LEARNS)
    calls = [add("Likes tea."), Call("read"), Call("read", '{"city": "Oslo, which is in Norway"}')]
    world.sim.script(Reply(calls=calls))
    chunks = chunks_of(Client(world, tools=[tool("read")]).post(user("Read it"), stream=True))

    assert sum("arguments" in str(chunk) for chunk in chunks) > 3
    assert [call["function"]["arguments"] for call in calls_in(chunks)] == [
        call.arguments for call in calls[1:]
    ]


def test_a_stream_shows_life_while_the_model_is_silent(world, monkeypatch):
    monkeypatch.setattr(feeds, "QUIET_SECONDS", 0.02)
    gate = threading.Event()
    world.sim.script(Fault(503, stall=0.3), Reply("At last.", gate=gate))
    body = {"model": "default", "messages": [user("one")], "stream": True}
    with world.http.stream("POST", PATH, json=body) as response:
        lines = filter(None, response.iter_lines())
        assert '"role":"assistant"' in next(lines)
        assert next(lines) == ": keep-alive"
        gate.set()
        assert list(lines)[-1] == "data: [DONE]"


def test_a_key_whose_turn_failed_after_a_server_tool_says_that_it_cannot_go_on(world):
    world.profile(toml=LEARNS, provider="retries = 0")
    world.sim.script(Reply(calls=[add("Likes tea.")]), Fault(429))
    first, again = (Client(world).post(user("one"), headers={"Idempotency-Key": "k"}) for _ in range(2))

    assert (first.status_code, again.status_code) == (429, 422)
    assert (again.json()["error"]["code"], again.headers.get("retry-after")) == (
        "idempotency_key_spent",
        None,
    )


@pytest.mark.store
def test_a_fork_has_no_new_budget(world):
    world.profile(toml="[budget]\nsession_usd = 0.000001")
    chat = Client(world).say("one")
    fork = ok(world.http.post(f"/sessions/{chat.session}/fork"), 201)["id"]
    ok(world.http.post(f"/sessions/{chat.session}/end"))

    assert chat.post(user("two")).status_code == world.post_turn(fork, "two").status_code == 402

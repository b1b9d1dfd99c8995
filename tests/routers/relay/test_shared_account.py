"""Tenants who use the profile's account learn neither its key nor what it stores for each other."""

import gzip
import json
import threading

import pytest
from xxhash import xxh3_64_intdigest

from tests.support.relay import Agent, Canned, relay_profile, sse
from tests.support.world import ok, until

RESPONSES, MESSAGES = "/relay/default/v1/responses", "/relay/default/v1/messages"
HELLO = {"model": "gpt-6.1-sol", "input": "Hello"}
CITED = {"type": "container_file_citation", "container_id": "cntr_1", "file_id": "cfile_1"}
SHARED = {"type": "file_citation", "file_id": "file_for_all"}
TEXT = {"type": "output_text", "text": "Hi", "annotations": [CITED, SHARED]}
REPLY = {"id": "resp_1", "output": [{"type": "message", "id": "msg_1", "content": [TEXT]}]}


def file_named(file_id):
    return {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": file_id}]}]}


NAMING = (
    {"previous_response_id": "resp_1"},
    {"prompt_cache_options": {"comparison_response_id": "resp_1"}},
    {"conversation": "conv_1"},
    {"conversation": {"id": "conv_1"}},
    {"input": [{"type": "item_reference", "id": "msg_1"}]},
    {"input": [{"id": "msg_1"}]},
    {"input": [{"id": "msg_1", "role": "assistant", "content": "Hi"}]},
    {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
    file_named("cfile_1"),
)


@pytest.fixture
def tenants(world, provider):
    world.settings["api_keys"] = "acme:key-of-acme,zeta:key-of-zeta"
    relay_profile(world, "responses", url=provider.url)


def post(via, tenant, body, path=RESPONSES):
    content = body if isinstance(body, bytes) else json.dumps(HELLO | body)
    return via.http.post(path, content=content, headers={"x-api-key": f"key-of-{tenant}"})


@pytest.mark.parametrize("key", ["sk-proj-0123456789/abcdefghij", "ollama"])
def test_the_key_is_hidden_wherever_an_error_quotes_it(world, provider, key):
    world.environ["TEST_KEY"] = key
    error = b'{"type":"error","error":{"message":"Bad key: %b."}}'
    quoted, hidden = error % key.encode(), error % b"[hidden]"
    cut = quoted.index(key.encode()) + 3
    for provider.reply, expected in (
        (Canned([quoted[:cut], quoted[cut:]], 401), hidden),
        (Canned([gzip.compress(quoted)], 401, {"content-encoding": "gzip"}), hidden),
        (Canned([quoted.replace(b"/", b"\\/")], 500), hidden),
        (Canned([error % f"{key[:3]}****{key[-2:]}".encode()], 401), hidden),
        (Canned([b"data: " + quoted[:cut], quoted[cut:] + b"\n\n"]), b"data: %b\n\n" % hidden),
    ):
        provider.reply.headers["x-echo"] = f"Bearer {key}"
        response = world.http.post(MESSAGES, json=HELLO)
        assert (response.content, response.headers["x-echo"]) == (expected, "Bearer [hidden]")


@pytest.mark.parametrize(
    ("key", "shown"), [("sk-proj-0123456789abcdefghij", "[hidden]"), ("ollama", "ollama")]
)
def test_a_good_reply_loses_a_real_key_and_keeps_a_word(world, provider, key, shown):
    world.environ["TEST_KEY"] = key
    provider.reply = Canned(
        [bytes([byte]) for byte in f'{{"error": null, "text": "{key}"}} {key[:4]}'.encode()]
    )
    assert world.http.post(MESSAGES, json=HELLO).text == f'{{"error": null, "text": "{shown}"}} {key[:4]}'


@pytest.mark.store
@pytest.mark.parametrize("streamed", [False, True])
def test_an_id_that_another_tenant_was_given_is_refused_everywhere_and_for_good(
    world, provider, tenants, streamed
):
    events = sse({"type": "response.completed", "response": REPLY})
    provider.reply = Canned(events if streamed else [json.dumps(REPLY).encode()])
    assert post(world, "acme", {"conversation": "conv_1", "user": "ada"}).status_code == 200
    ok(world.http.delete("/users/ada", headers={"authorization": "Bearer key-of-acme"}), 204)

    provider.reply, other = Canned([b"{}"]), world.replica()
    for body in NAMING:
        for via in (world, other):
            assert ok(post(via, "zeta", body), 404)["error"]["code"] == "id_not_found"
    assert len(provider.requests) == 1
    for body in NAMING:
        ok(post(other, "acme", body))
    for body in ({"previous_response_id": "resp_made_elsewhere"}, file_named("file_for_all")):
        ok(post(other, "zeta", body))


def test_a_thread_and_a_container_are_guarded_while_their_reply_is_under_way(world, provider, tenants):
    relay_profile(world, url=provider.url)
    start = {"type": "message_start", "message": {"id": "msg_1", "container": {"id": "container_1"}}}
    provider.reply, other = Canned(sse(start), hold=threading.Event()), world.replica()
    body, key = {"model": "m", "thread": {"type": "create"}}, {"x-api-key": "key-of-acme"}
    with world.http.stream("POST", MESSAGES, json=body, headers=key) as response:
        chunks = response.iter_raw()
        next(chunks)
        until(lambda: len(world.sql("SELECT tenant FROM given_ids")) == 2)
        for naming in ({"thread": {"previous_message_id": "msg_1"}}, {"container": "container_1"}):
            assert post(other, "zeta", naming, MESSAGES).status_code == 404


def test_a_message_with_the_digest_of_an_earlier_one_is_still_checked(world, provider, tenants):
    def message(file_id, digit):
        file = {"type": "input_file", "filename": "a" * 46, "file_id": file_id}
        text = {"type": "input_text", "text": f"{'.' * 407}?hm={digit}".ljust(900, ".")}
        return {"role": "user", "content": [file, text]}

    harmless, foreign = message("cfile_0", 1), message("cfile_1", 0)
    assert xxh3_64_intdigest(json.dumps(harmless).encode()) == xxh3_64_intdigest(json.dumps(foreign).encode())
    provider.reply = Canned([json.dumps(REPLY).encode()])
    ok(post(world, "acme", {}))
    provider.reply = Canned([b"{}"])
    ok(post(world, "zeta", {"input": [harmless]}))
    assert post(world, "zeta", {"input": [foreign]}).status_code == 404


@pytest.mark.parametrize("hidden_in", ["a message", "the space between two"])
def test_a_history_with_the_digest_of_an_earlier_one_hides_no_member(
    world, provider, tenants, monkeypatch, hidden_in
):
    monkeypatch.setattr("app.services.relay.layouts._digest", lambda *_: 0)
    member = b'],"previous_response_id":"resp_1","other":['
    long = json.dumps({"role": "user", "content": "Hello. " * 6000}).encode()
    harmless = b'{"role":"user","content":"%b"}' % (b"a" * 50)
    foreign = (b"{}%b{}" % member).ljust(len(harmless)) + b"," + b" " * 50
    if hidden_in != "a message":
        foreign = harmless + member.ljust(51)
    body = b'{"model":"m","input":[%b' + b",".join([long] * 4) + b"]}"

    provider.reply = Canned([json.dumps(REPLY).encode()])
    ok(post(world, "acme", {}))
    provider.reply = Canned([b"{}"])
    ok(post(world, "zeta", body % (harmless + b",".ljust(51))))
    assert post(world, "zeta", body % foreign).status_code == 404


@pytest.mark.store
@pytest.mark.parametrize("restart", [False, True])
def test_a_forged_digest_finds_no_conversation_of_another_tenant(world, monkeypatch, restart):
    monkeypatch.setattr("app.services.relay.watcher.xxh3_64_intdigest", lambda _: 0)
    world.settings["api_keys"] = "acme:key-of-acme,zeta:key-of-zeta"
    relay_profile(world)
    agent = Agent(world, "messages", name="known")
    agent.headers["x-api-key"] = "key-of-acme"
    agent.say("One")
    for tenant in ("zeta", "acme"):
        if restart:
            world.restart()
        agent.headers["x-api-key"], agent.history = f"key-of-{tenant}", agent.history[:2]
        agent.say("Two")

    first, foreign, own = agent.sessions
    assert first == own != foreign


def test_a_body_that_cannot_be_watched_is_still_checked(world, provider, tenants):
    provider.reply = Canned([json.dumps(REPLY).encode()])
    ok(post(world, "acme", {}))
    provider.reply = Canned([b"{}"])
    for filler in ([{"role": "user", "content": "\ud83d"}], [{"role": "user"}] * 20_001):
        assert post(world, "zeta", {"input": [*filler, {"id": "msg_1"}]}).status_code == 404
        ok(post(world, "zeta", {"input": filler}))
    assert post(world, "zeta", b'{"previous_response_id": "resp_1", "top_p": NaN}').status_code == 400
    assert (
        post(world, "zeta", {"previous_response_id": "resp_1"}, f"{RESPONSES}/input_tokens").status_code
        == 404
    )

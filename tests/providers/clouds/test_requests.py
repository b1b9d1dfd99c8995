"""What Bedrock and Vertex receive, set beside what Anthropic's own SDK sends them."""

import base64
import gzip
import json
from datetime import datetime
from itertools import pairwise

import anthropic
import httpx2
import pytest

from app.providers import endpoints
from app.simulator import Call, Fault, Reply
from app.values.profile import ProviderConfig
from tests.support.clouds import ACCESS_KEY, PROJECT, is_signed
from tests.support.idle import pause
from tests.support.parity import MARKER
from tests.support.relay import Agent, booked
from tests.support.world import SOUL, ok

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3d4e5f6"
BETA = "context-management-2025-06-27"
HELLO = [{"role": "user", "content": "Grüße, 世界."}]


@pytest.fixture(autouse=True)
def _signed_in_one_second(monkeypatch):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2027, 1, 2, 3, 4, 5))


def relayed(world, **options):
    http = httpx2.Client(trust_env=False)
    options = {"api_key": "unused", "max_retries": 0, "http_client": http} | options
    return anthropic.Anthropic(base_url=f"{world.url}/relay/default", **options)


def post(world, body, path="/v1/messages", **headers):
    content = body if isinstance(body, bytes) else json.dumps({"max_tokens": 9, "messages": HELLO} | body)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return world.http.post(f"/relay/default{path}", content=content, headers=named)


def assert_same(ours, theirs):
    """Assert that only headers which no signature covers can differ."""
    assert (ours.target, ours.body) == (theirs.target, theirs.body)
    assert ours.headers["authorization"] == theirs.headers["authorization"]
    unsigned = ("user-agent", "connection")
    assert {k: v for k, v in ours.headers.items() if k not in unsigned} == {
        k: v for k, v in theirs.headers.items() if k not in unsigned
    }


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_is_sent_as_the_sdk_sends_it(world, cloud, stream):
    model, named = (ARN, f'base_models = {{ "{ARN}" = "claude-sonnet-5-5" }}\n') if stream else (None, "")
    model = model if model and cloud.kind == "bedrock" else cloud.model
    cloud.profile(model=model, provider=f'{named}headers = {{ anthropic-beta = "{BETA}" }}')
    world.profile("direct", model=model, provider=named)
    for profile in ("default", "direct"):
        world.turn(world.session(profile=profile), "Grüße, 世界.", stream=stream)
    [ours], call = cloud.requests, world.last.json  # the call as Anthropic itself would get it

    # The SDK describes itself in further headers, and the service names its call in one.
    sdk = cloud.sdk()
    own = ("X-Stainless-Retry-Count", "X-Stainless-Read-Timeout", "X-Stainless-Timeout", *sdk.default_headers)
    headers = {name: anthropic.omit for name in own if name.startswith("X-Stainless-")}
    headers |= {name: ours.headers[name] for name in ("x-client-request-id", "accept-encoding")}
    options = {"headers": headers | {"anthropic-beta": BETA}}
    sdk.post("/v1/messages", body=call, cast_to=httpx2.Response, options=options)

    assert_same(ours, cloud.requests[-1])
    assert ours.json["anthropic_version"] == "2026-10-21"
    assert ("stream" in ours.target) == world.last.json.get("stream", False)
    assert cloud.kind == "vertex" or (is_signed(ours) and ACCESS_KEY in ours.headers["authorization"])


def test_a_relayed_call_is_sent_and_answered_as_if_its_sdk_had_called_the_cloud(world, cloud):
    cloud.profile(toml="[relay]")
    call = {"model": cloud.model, "messages": HELLO, "betas": [BETA], "thinking": {"type": "adaptive"}}
    calls = {
        "whole": lambda client: client.beta.messages.create(max_tokens=99, **call).content,
        "streamed": lambda client: [
            event.type for event in client.beta.messages.create(max_tokens=99, stream=True, **call)
        ],
        "counted": lambda client: client.beta.messages.count_tokens(**call).input_tokens,
    }
    options = {"default_headers": {"accept-encoding": "identity"}}
    for name, make in calls.items():
        world.sim.script(*[Reply("Hallo, 世界.")] * 2 * (name != "counted"))
        ours = make(relayed(world, **options))
        assert ours == make(cloud.sdk(**options)) and ours, name
        assert_same(*cloud.requests[-2:])
    assert booked(world, "purpose, cost_usd > 0") == [("turn", True)] * 2


def test_a_bedrock_key_is_sent_as_the_sdk_sends_it_and_wins_over_other_credentials(world, bedrock):
    world.environ["AWS_BEARER_TOKEN_BEDROCK"] = "dummy-bedrock-key"
    bedrock.profile(toml="[relay]")
    options = {"default_headers": {"accept-encoding": "identity"}}
    for client in (relayed(world, **options), bedrock.sdk(api_key="dummy-bedrock-key", **options)):
        client.messages.create(model=bedrock.model, max_tokens=9, messages=HELLO)
    assert_same(*bedrock.requests)
    assert bedrock.requests[0].headers["authorization"] == "Bearer dummy-bedrock-key"


def test_a_session_extends_its_requests_byte_for_byte_and_reads_the_cache(world, cloud):
    tool = '[client_tools.look]\ndescription = "Looks."'
    cloud.profile(toml=f"[cache]\nkeep_warm_pings = 1\ndiagnostics = true\n{tool}")
    session = world.session()
    assert world.warm(session)["warmed"]
    world.sim.script(Reply("Looking.", reasoning="Hm.", calls=[Call("look", id="toolu_1")]))
    turns = [world.turn(session, "One.", stream=True)]
    turns.append(world.turn(session, tool_results=[{"id": "toolu_1", "content": "Seen."}]))
    pause(world, 280)
    world.restart()
    turns.append(world.turn(session, "Two. " * 900, stream=True))
    turns.append(world.turn(session, "Three."))
    ok(world.http.post(f"/sessions/{session}/compact"))

    simulated = world.sim.requests
    assert " ".join(one.purpose for one in simulated) == "warm turn turn keep_warm turn turn compaction"
    bodies = [MARKER.sub(b"", request.body) for request in cloud.requests[1:]]
    for earlier, later in pairwise(bodies):
        assert later.startswith(earlier[: earlier.rindex(b'],"max_tokens"')])
    for earlier, later in pairwise(simulated[1:]):
        assert later.cached_tokens == earlier.input_tokens
    assert all(turn["usage"]["cached_tokens"] > 1000 and turn["usage"]["cost_usd"] > 0 for turn in turns)
    assert not any(booked(world))
    assert [simulated[at].json["max_tokens"] for at in (0, 3)] == [1, 1]
    assert not any("diagnostics" in request.json for request in cloud.requests)


def test_a_session_keeps_an_arn_that_the_profile_has_replaced(world, bedrock):
    def use(arn):
        bedrock.profile(model=arn, provider=f'base_models = {{ "{arn}" = "claude-sonnet-5-5" }}')
        return world.session()

    world.turn(first := use(f"{ARN}1"), "One.")
    world.turn(use(f"{ARN}2"), "One.")
    assert world.turn(first, "Two.")["cache"]["prefix"] == "extended"
    assert [request.target.removesuffix("/invoke")[-1] for request in bedrock.requests] == ["1", "2", "1"]


def test_a_session_pays_the_price_of_the_region_that_now_serves_it(world, vertex):
    world.sim.script(*[Reply("Yes.", usage={"input": 1000, "cached": 0, "write": 0, "output": 10})] * 2)
    regional = world.turn(session := world.session(), "One.")["usage"]["cost_usd"]
    vertex.profile(region="global")
    world.session()
    assert regional == pytest.approx(world.turn(session, "Two.")["usage"]["cost_usd"] * 1.1)
    assert "/locations/global/" in vertex.requests[-1].target


def test_what_the_clouds_lack_is_not_sent(world, cloud):
    cloud.profile(toml='effort_updates = "append"', provider='extra = { output_config = { effort = "low" } }')
    link = {"type": "image_url", "image_url": {"url": "https://shop.example/a.png"}}
    history = [
        {"role": "user", "content": [link]},
        {"role": "assistant", "content": "A picture."},
        {"role": "user", "content": "And now?"},
        {"role": "system", "content": "Be brief."},
    ]
    chat = {"model": "default", "messages": history, "reasoning_effort": "high"}
    ok(world.http.post("/v1/chat/completions", json=chat))

    [sent] = cloud.requests
    assert "anthropic-beta" not in sent.headers and "anthropic_beta" not in sent.json
    assert {message["role"] for message in sent.json["messages"]} == {"user", "assistant"}
    assert "only a link" in sent.json["messages"][0]["content"][0]["text"] and b'"source"' not in sent.body
    assert b"Be brief." in sent.body


@pytest.mark.parametrize("link", ["image", "document"])
def test_a_link_in_a_turns_input_is_refused_by_name(world, bedrock, link):
    refused = ok(world.post_turn(world.session(), [{"type": link, "url": "https://shop.example/a"}]), 422)
    assert refused["code"] == "unsupported_attachment" and link in refused["detail"]
    assert bedrock.requests == []


def test_a_link_is_a_link_again_once_the_session_leaves_the_cloud(world, bedrock):
    world.profile(toml=f'[fallback]\nmodel = "{bedrock.model}"\n{bedrock.table("fallback.provider")}')
    session, source = world.session(), {"type": "url", "url": "https://shop.example/a.png"}
    world.turn(session, [{"type": "image", "url": source["url"]}])
    world.sim.script(*[Fault(500)] * 3)
    world.expect_break("to the cloud and back", 2)
    assert world.turn(session, "Two.")["model"] == bedrock.model
    assert b'"source"' not in bedrock.requests[0].body and b"a.png" in bedrock.requests[0].body

    world.clock.advance(3600)
    assert world.turn(session, "Three.")["model"] == "claude-sonnet-5-5"
    assert {"type": "image", "source": source} in world.last.messages[0]["content"]


def test_the_version_is_one_that_the_cloud_knows_for_the_model(world, cloud):
    cloud.profile(toml="[relay]")
    older = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}[cloud.kind]
    prefix = "us.anthropic." * (cloud.kind == "bedrock")
    for model, asked, sent in (
        ("claude-sonnet-5-5", "2023-06-01", older),
        ("claude-opus-4-7", "2026-10-21", "2026-10-21"),
        *[
            (name, "2026-10-21", older if prefix else "2026-10-21")
            for name in ("claude-opus-4-6-v1", "claude-sonnet-4-20250514-v1", "claude-3-7-sonnet-20250219-v1")
        ],
    ):
        ok(post(world, {"model": prefix + model}, anthropic_version=asked))
        assert cloud.requests[-1].json["anthropic_version"] == sent, model


def test_a_relayed_conversation_is_kept_warm_and_reads_the_cache(world, cloud):
    cloud.profile(toml="[cache]\nkeep_warm_pings = 1\n[relay]")
    agent = Agent(world, "messages", name="one")
    agent.fields["model"] = cloud.model
    agent.say("One.")
    world.run(world.services.relay.watcher.bookkeeper.flush())
    [ping] = pause(world, 400)
    agent.say("Two.")
    first, _, second = world.sim.requests
    assert ping.json["max_tokens"] == 1 and ping.cached_tokens == second.cached_tokens == first.input_tokens
    assert booked(world, "purpose, cause") == [("turn", None), ("keep_warm", None), ("turn", None)]


def test_a_clients_prompt_keeps_its_bytes_even_if_it_came_compressed(world, cloud):
    cloud.profile(toml="[relay]")
    messages = b'[ {"content":"caf\\u00e9 \\/", "role":"user"}\n]'
    body = b'{"model":"x", "messages" : %b,"max_tokens":9,"model":"%b"}' % (messages, cloud.model.encode())
    ok(post(world, gzip.compress(body), content_encoding="gzip"))
    [sent] = cloud.requests
    assert messages in sent.body and "content-encoding" not in sent.headers and cloud.model in sent.target


def test_bedrock_counts_a_request_with_room_for_its_thinking_budget(world, bedrock):
    bedrock.profile(toml="[relay]")
    call = {"model": bedrock.model, "messages": HELLO, "thinking": {"type": "enabled", "budget_tokens": 4000}}
    assert relayed(world).messages.count_tokens(**call).input_tokens == 42
    counted = base64.b64decode(bedrock.requests[0].json["input"]["invokeModel"]["body"])
    assert json.loads(counted)["max_tokens"] == 4001


def test_an_odd_member_is_left_for_bedrock_to_judge(world, bedrock):
    bedrock.profile(toml="[relay]")
    for odd in (b"1e999", b'["\xff"]', b'"text"', b'{"budget_tokens":"many"}'):
        bedrock.refuse(400, {"message": "Malformed input request."}, x_amzn_errortype="ValidationException")
        body = b'{"model":"%b","thinking":%b,"anthropic_beta":%b}' % (bedrock.model.encode(), odd, odd)
        refused = ok(post(world, body, "/v1/messages/count_tokens", anthropic_beta=BETA), 400)
        assert refused["error"]["message"] == "Malformed input request."


def test_a_client_cannot_steer_the_services_credentials(world, cloud):
    cloud.profile(toml="[relay]", provider='headers = { x-amzn-bedrock-guardrailidentifier = "ours" }')
    # On Bedrock the relay reads the model first, to check its geography.
    unread, unsigned = (422, 422) if cloud.kind == "bedrock" else (400, 404)
    for model in ("", ARN):
        ok(post(world, {"model": model}), unsigned)
    for model in ("..", f"{cloud.model}/../../x?y#", f"{cloud.model}:predict ", "é", "a" * 3000):
        refused = ok(post(world, {"model": model}), 404)
        assert (refused["type"], refused["error"]["type"]) == ("error", "not_found_error")
    others = {
        "bedrock": ("amazon.nova-canvas-v1:0", "claude-sonnet-5-5"),
        "vertex": ("a:predict", "a/b", "gemini-2.5-pro"),
    }
    for model in others[cloud.kind]:
        ok(post(world, {"model": model}), 404)
    for body in (
        b"[]",
        b"{",
        b'{"model":1}',
        b'{"\xff":1}',
    ):
        assert ok(post(world, body), unread)["error"]["type"] == "invalid_request_error"
    for fields in ({"model": "\ud800"}, {"model": cloud.model, "stream": "yes"}):
        assert ok(post(world, fields), 400)["error"]["type"] == "invalid_request_error"
    for path in ("/v1/responses", "/v1/chat/completions", "/v1/embeddings"):
        assert "serves only" in ok(post(world, {"model": cloud.model}, path), 404)["error"]["message"]
    ok(world.http.get("/relay/default/v1/models"), 404)
    assert (cloud.requests, cloud.tokens, booked(world)) == ([], [], [])

    steering = ("x-amzn-bedrock-guardrailidentifier", "x-goog-user-project", "x-amz-content-sha256", "date")
    headers = dict.fromkeys((*steering, "x-http-method-override", "authorization", "x-api-key"), "the client")
    ok(post(world, {"model": cloud.model}, "/v1/messages?beta=true&key=1", **headers))
    [sent] = cloud.requests
    assert "the client" not in str(sent.headers) and "?" not in sent.target
    assert sent.headers[steering[0]] == "ours"


def test_a_client_with_its_own_key_never_gets_the_services_credentials(world, cloud):
    cloud.profile(toml='[relay]\ncredentials = "client"')
    for given in ({"api_key": "their-key"}, {"api_key": None, "auth_token": "their-key"}):
        relayed(world, **given).messages.create(model=cloud.model, max_tokens=9, messages=HELLO)
    cloud.refuse(403, {"message": "Missing Authentication Token"})
    ok(post(world, {"model": cloud.model}), 403)

    sent = [request.headers for request in cloud.requests]
    assert [headers.get("authorization") for headers in sent] == ["Bearer their-key"] * 2 + [None]
    assert not cloud.tokens and not any({"x-api-key", "x-amz-security-token"} & {*one} for one in sent)


def test_a_cloud_gets_only_the_betas_that_it_takes_and_the_profiles(world, cloud):
    cloud.profile(toml="[relay]", provider='headers = { anthropic-beta = "new-2027-01-01" }')
    asked = f"prompt-caching-scope-2026-01-05, {BETA},advanced-tool-use-2025-11-20"
    ok(post(world, {"model": cloud.model, "system": SOUL}, anthropic_beta=asked))
    assert world.last.headers["anthropic-beta"] == f"{BETA},tool-search-tool-2025-10-19,new-2027-01-01"


def test_a_push_cannot_move_the_profile_to_another_region_or_project(world, vertex):
    world.session()
    good = (world.home / "profiles/default/profile.toml").read_text()
    for key, old, new in (("region", vertex.region, "europe-west1"), ("project", PROJECT, "other-project")):
        files = {"SOUL.md": SOUL, "profile.toml": good.replace(old, new)}
        refused = ok(world.http.put("/profiles/default", json={"files": files}), 403)
        assert f"provider.{key}" in refused["detail"]


def test_a_region_has_the_address_that_the_sdk_gives_it():
    def address(kind, region, **more):
        return endpoints(ProviderConfig(kind=kind, region=region, **more))[0]

    assert address("bedrock", "eu-west-1") == "https://bedrock-runtime.eu-west-1.amazonaws.com"
    for region, host in {
        "global": "aiplatform.googleapis.com",
        "eu": "aiplatform.eu.rep.googleapis.com",
        "us-east5": "us-east5-aiplatform.googleapis.com",
    }.items():
        place = f"projects/{PROJECT}/locations/{region}"
        assert address("vertex", region, project=PROJECT) == f"https://{host}/v1/{place}"

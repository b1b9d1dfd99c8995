"""Addresses, keys and model names at the clouds, and hosts' own ways of refusing them."""

import anthropic
import httpx2
import openai
import pytest

from app.providers import providers_in
from app.simulator import Fault
from app.values.profile import Kind
from tests.support.servers import Server
from tests.support.world import ok

KEY = "sk-test-provider-key"
CREDENTIALS = ("authorization", "api-key", "x-api-key")


def credentials(headers):
    return {name: headers[name] for name in CREDENTIALS if name in headers}


def request_of(make_client, call):
    """What a vendor's SDK would send. Nothing leaves the process."""
    sent = []
    transport = httpx2.MockTransport(lambda request: sent.append(request) or httpx2.Response(200, json={}))
    call(make_client(httpx2.Client(transport=transport)))
    return sent[0]


def test_azures_dated_api_is_called_as_its_sdk_calls_it(world):
    targets = []

    async def azure(scope, receive, send):
        if scope["type"] == "http":
            targets.append(scope["raw_path"] + b"?" + scope["query_string"])
        await world.sim.app(scope, receive, send)

    server = Server(world.loop, azure)
    world.profile(
        kind="openai-compatible",
        model="prod",
        url=f"{server.url}/openai/deployments/prod?api-version=2024-10-21",
        provider='base_models = { prod = "gpt-6.2-sol" }',
    )
    try:
        turn = world.turn(world.session(), "Hello.")
    finally:
        server.stop()

    theirs = request_of(
        lambda http: openai.AzureOpenAI(
            azure_endpoint=server.url, api_key=KEY, api_version="2024-10-21", http_client=http
        ),
        lambda client: client.chat.completions.create(model="prod", messages=[]),
    )
    assert targets == [theirs.url.raw_path]
    assert credentials(world.last.headers) == {"api-key": theirs.headers["api-key"]}
    assert (world.last.json["model"], world.last.json["max_completion_tokens"]) == ("prod", 4096)
    assert turn["usage"]["cost_usd"] > 0


@pytest.mark.parametrize(
    ("kind", "path", "model"),
    [("openai", "/openai/v1", "gpt-6.2-sol"), ("anthropic", "/anthropic", "claude-opus-5-5")],
)
def test_a_deployment_at_azures_v1_or_foundry_is_called_as_its_sdk_calls_it(world, kind, path, model):
    url = world.sim_url + path
    world.profile(kind=kind, model="prod", url=url, provider=f'base_models = {{ prod = "{model}" }}')
    world.turn(session := world.session(), "One.")
    turn = world.turn(session, "Two.")

    if kind == "openai":
        theirs = request_of(
            lambda http: openai.OpenAI(base_url=url, api_key=KEY, http_client=http),
            lambda client: client.responses.create(model="prod", input=[]),
        )
    else:
        theirs = request_of(
            lambda http: anthropic.AnthropicFoundry(base_url=url, api_key=KEY, http_client=http),
            lambda client: client.messages.create(model="prod", max_tokens=1, messages=[]),
        )
        assert world.last.headers["anthropic-version"] == theirs.headers["anthropic-version"]
        del theirs.headers["api-key"]  # the SDK repeats `x-api-key` in it, for older deployments
    assert (world.last.path, world.last.json["model"]) == (theirs.url.path, "prod")
    assert credentials(world.last.headers) == credentials(theirs.headers) != {}
    assert turn["usage"]["cached_tokens"] > 1000 and turn["usage"]["cost_usd"] > 0


def test_bedrock_gets_its_key_as_its_sdk_sends_it(world):
    model, url = "anthropic.claude-sonnet-5-5", f"{world.sim_url}/anthropic"
    world.profile(model=model, url=url, provider='key_header = "Authorization"')
    turn = world.turn(world.session(), "Hello.")

    theirs = request_of(
        lambda http: anthropic.AnthropicBedrockMantle(api_key=KEY, base_url=url, http_client=http),
        lambda client: client.messages.create(model=model, max_tokens=1, messages=[]),
    )
    assert (world.last.path, credentials(world.last.headers)) == (
        theirs.url.path,
        credentials(theirs.headers),
    )
    assert world.last.json["model"] == model
    assert turn["usage"]["cost_usd"] > 0


@pytest.mark.parametrize(
    ("model", "provider"), [("openai.gpt-6.2-sol", ""), ("Prod", 'base_models = { prod = "gpt-6.2-sol" }')]
)
def test_another_name_for_a_model_gets_that_models_request(world, model, provider):
    bodies = []
    for name, settings in (("gpt-6.2-sol", ""), (model, provider)):
        world.profile(kind="openai", model=name, provider=settings, toml="[cache]\nkeys = 1")
        world.refresh()
        chat = {"model": "default", "temperature": 0.5, "messages": [{"role": "user", "content": name}]}
        ok(world.http.post("/v1/chat/completions", json=chat))
        bodies.append(world.last.body.replace(name.encode(), b"MODEL"))
    assert bodies[0] == bodies[1]


@pytest.mark.parametrize(
    ("address", "kinds"),
    [
        ("https://eu.api.openai.com/v1", [Kind.OPENAI, Kind.OPENAI_COMPATIBLE]),
        ("https://api.openai.com.example.com/v1", [Kind.OPENAI_COMPATIBLE]),
        ("https://notapi.openai.com/v1", [Kind.OPENAI_COMPATIBLE]),
    ],
)
def test_openais_regional_addresses_are_openai(address, kinds):
    assert [provider.kind for provider in providers_in({"OPENAI_BASE_URL": address})][:-1] == kinds


@pytest.mark.parametrize(
    ("kind", "in_profile", "asked_for", "sent"),
    [
        ("deepseek", "DeepSeek/DeepSeek-V4-Pro", None, "deepseek-v4-pro"),
        ("anthropic", "claude-sonnet-5-5", "anthropic/claude-opus-5-5", "claude-opus-5-5"),
        ("anthropic", "anthropic/claude-sonnet-5.5", None, "anthropic/claude-sonnet-5.5"),  # a gateway
        ("openrouter", "deepseek/deepseek-v4-pro", None, "deepseek/deepseek-v4-pro"),
    ],
)
def test_a_model_is_sent_in_its_hosts_spelling(world, kind, in_profile, asked_for, sent):
    world.profile(kind=kind, model=in_profile)
    session = world.session(model=asked_for)
    world.turn(session, "One.")
    assert world.turn(session, "Two.", model=asked_for or in_profile)["cache"]["prefix"] == "extended"
    assert [request.json["model"] for request in world.sim.requests] == [sent, sent]


@pytest.mark.parametrize("kind", ["openai", "openai-compatible"])
def test_a_session_from_before_gateways_names_were_known_is_sent_as_it_was(world, kind):
    world.profile(kind=kind, model="azure/gpt-6.2-sol")
    world.turn(session := world.session(), "One.")
    today = world.last.json.keys()
    document = ok(world.http.get(f"/sessions/{session}/export"))
    document["prefix"]["revision"] = 0

    world.turn(ok(world.http.post("/sessions/import", json=document), 201)["id"], "Two.")
    newer = {"include", "prompt_cache_key", "prompt_cache_options", "max_completion_tokens"}
    assert newer & today and not newer & world.last.json.keys()


def test_a_wrong_key_or_model_is_the_operators_even_under_a_400(world):
    world.profile(kind="openai-compatible")
    session = world.session()
    for message, code in {
        "Incorrect API key provided. You can obtain an API key from the console.": "provider_misconfigured",
        "API key not valid. Please pass a valid API key.": "provider_misconfigured",
        "Model Not Exist": "provider_misconfigured",
        "The supported API model names are a or b, but you passed c.": "provider_misconfigured",
        "The provided model identifier is invalid.": "provider_misconfigured",
        "Invalid model: mistral-huge": "provider_misconfigured",
        "Invalid 'temperature' for this model.": "provider_rejected",
    }.items():
        world.sim.script(Fault(400, message))
        assert world.post_turn(session, "Hello.").json()["code"] == code, message

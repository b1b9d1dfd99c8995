"""Streams and errors as the clouds frame them, read by a turn, by a relayed client and by the clouds' own."""

import json
import logging

import anthropic
import httpx
import pytest

from app.providers.clouds.frames import Frames
from tests.support.clouds import (
    ACCESS_KEY,
    EVENT_STREAM,
    PROJECT,
    SESSION_TOKEN,
    chunk,
    exception,
    frame,
)
from tests.support.world import events, ok

HELLO = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
EVENTS = [
    {"type": "message_start", "message": {"id": "msg_1", "content": [], "usage": {"input_tokens": 7}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Grüße\n\u2028"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}},
    {"type": "message_stop", "amazon-bedrock-invocationMetrics": {"inputTokenCount": 7}},
]
FRAMES = [chunk(event) for event in EVENTS]
FALLBACK = "gpt-6.2-sol"
MOVES = ("provider_rate_limited", "provider_unavailable", "provider_timeout")


def with_fallback(world, cloud):
    """Add the profile `backed`, which differs from the default one only in having a fallback."""
    other = f'[fallback.provider]\nkind = "openai"\nbase_url = "{world.sim_url}/v1"'
    cloud.profile(toml="[relay]", provider="retries = 0")
    settings = (
        f'model = "{cloud.model}"\n{cloud.table()}retries = 0\n[fallback]\nmodel = "{FALLBACK}"\n{other}'
    )
    world.write("profile.toml", settings, profile="backed")
    world.write("SOUL.md", "Be brief.", profile="backed")


def outcome(world, profile="default"):
    """The error of a streamed turn in a new session, or else the model that answered it."""
    response = world.post_turn(world.session(profile=profile), "Hello.", stream=True)
    if response.status_code != 200:
        return response.json()
    *_, (_, _, turn) = events(response.text)
    return turn["error"] or turn["model"]


def assert_sorted(world, cloud, answer, code, moves=None):
    """Assert which error a turn gets for an answer, and whether a fallback takes over. Returns the error."""
    cloud.script[:] = [answer] * 4
    error = outcome(world)
    assert error["code"] == code, (answer, error)
    backed = outcome(world, "backed")
    assert (backed == FALLBACK) == (code in MOVES if moves is None else moves), (answer, backed)
    return error


def relayed(world, cloud, **fields):
    return world.http.post("/relay/default/v1/messages", json=HELLO | {"model": cloud.model} | fields)


def test_frames_are_read_as_botocore_reads_them_wherever_they_are_split(world, bedrock):
    unknown = frame(b"{}", event_type="somethingNew", message_type="event")
    pretty = chunk(json.dumps(EVENTS[2], indent=1, ensure_ascii=False).encode())
    stream = b"".join([*FRAMES[:2], pretty, unknown, *FRAMES[3:]])
    bedrock.profile(toml="[relay]")
    bedrock.script = [(200, EVENT_STREAM, [stream[at : at + 97] for at in range(0, len(stream), 97)])] * 3

    theirs = bedrock.sdk().messages.create(model=bedrock.model, stream=True, **HELLO)
    assert [event.to_dict() for event in theirs] == EVENTS
    assert world.turn(world.session(), "Hello.", stream=True)["text"] == "Grüße\n\u2028"
    whole = relayed(world, bedrock, stream=True)
    assert whole.headers["content-type"] == "text/event-stream"
    blocks = [block.split("\n") for block in whole.text.split("\n\n")[:-1]]
    assert [lines[0] for lines in blocks] == [f"event: {event['type']}" for event in EVENTS]
    assert [json.loads("".join(line[6:] for line in lines[1:])) for lines in blocks] == EVENTS

    async def read_in_pieces(size):
        pieces = (stream[at : at + size] for at in range(0, len(stream), size))

        async def read():
            return next(pieces, b"")

        frames, text = Frames(read, None), b""
        while more := await frames.read():
            text += more
        return text

    assert {world.run(read_in_pieces(size)) for size in (1, 11, 12, 13, len(stream))} == {whole.content}


def test_a_damaged_or_cut_stream_is_never_taken_for_a_reply(world, bedrock):
    bedrock.profile(toml="[relay]")
    good, last = b"".join(FRAMES[:3]), FRAMES[3]
    session = world.session()
    for rest, detail in (
        (last[:-1] + bytes([last[-1] ^ 1]) + b"".join(FRAMES[4:]), "damaged"),
        (b"\x7f" + last[1:], "damaged"),
        (frame(b'{"bytes":"***"}', event_type="chunk", message_type="event"), "damaged"),
        (last[:5], "middle of a frame"),
        (last[:-5], "middle of a frame"),
        (b"", "ended before the reply did"),
    ):
        bedrock.script[:] = [(200, EVENT_STREAM, [good + rest])] * 9
        *_, (_, _, turn) = events(world.post_turn(session, "Hello.", stream=True).text)
        assert turn["error"]["code"] == "provider_unavailable" and detail in turn["error"]["detail"]
        if rest:
            body = HELLO | {"model": bedrock.model, "stream": True}
            received = []
            with (
                pytest.raises(httpx.RemoteProtocolError),
                world.http.stream("POST", "/relay/default/v1/messages", json=body) as response,
            ):
                received += response.iter_bytes()
            assert b"".join(received).count(b"event: ") == 3
    assert not any(message["role"] == "assistant" for message in world.messages(session))


def test_each_exception_in_a_stream_is_sorted(world, bedrock):
    with_fallback(world, bedrock)
    for name, members, code, anthropics in (
        ("throttlingException", {}, "provider_rate_limited", "rate_limit_error"),
        ("validationException", {}, "provider_rejected", "invalid_request_error"),
        ("modelTimeoutException", {}, "provider_timeout", "timeout_error"),
        ("internalServerException", {}, "provider_unavailable", "api_error"),
        ("serviceUnavailableException", {}, "provider_unavailable", "overloaded_error"),
        ("modelStreamErrorException", {}, "provider_unavailable", "api_error"),
        (
            "modelStreamErrorException",
            {"originalStatusCode": 400},
            "provider_rejected",
            "invalid_request_error",
        ),
        ("", {}, "provider_unavailable", "api_error"),
    ):
        unmodelled = frame(b"", error_code="InternalFailure", error_message="Not now.", message_type="error")
        answer = 200, EVENT_STREAM, [exception(name, message="Not now.", **members) if name else unmodelled]
        assert "Not now." in assert_sorted(world, bedrock, answer, code)["detail"]

        bedrock.script[:] = [answer] * 2
        with pytest.raises(anthropic.APIError, match="Not now"):
            list(bedrock.sdk().messages.create(model=bedrock.model, stream=True, **HELLO))
        name, data = relayed(world, bedrock, stream=True).text.strip().split("\ndata: ")
        error = {"type": anthropics, "message": "Not now."}
        assert (name, json.loads(data)) == ("event: error", {"type": "error", "error": error})


def test_each_of_bedrocks_refusals_is_sorted(world, bedrock):
    with_fallback(world, bedrock)
    passed_on = "The model returned the following errors: "
    on_demand = (
        "Invocation of model ID anthropic.claude-opus-5 with on-demand throughput isn\u2019t supported."
    )
    for status, name, message, code, anthropics in (
        (429, "Throttling", "Too many tokens per day.", "provider_rate_limited", 429),
        (400, "ServiceQuotaExceeded", "Over the quota.", "provider_rate_limited", 429),
        (429, "ModelNotReady", "Not yet.", "provider_rate_limited", 429),
        (408, "ModelTimeout", "Too slow.", "provider_timeout", 504),
        (424, "ModelError", "It failed.", "provider_unavailable", 500),
        (503, "ServiceUnavailable", "Busy.", "provider_unavailable", 529),
        (403, "AccessDenied", "An explicit deny in a service control policy.", "provider_misconfigured", 403),
        (403, "UnrecognizedClient", "The security token is invalid.", "provider_misconfigured", 401),
        (404, "ResourceNotFound", "The model has reached its end of life.", "provider_misconfigured", 404),
        (400, "Validation", "The provided model identifier is invalid.", "provider_misconfigured", 400),
        (400, "Validation", on_demand, "provider_misconfigured", 400),
        (400, "Validation", f"{passed_on}prompt is too long: 9 tokens > 8 maximum", "input_too_large", 400),
        (400, "Validation", "ThrottlingException is only quoted here.", "provider_rejected", 400),
    ):
        headers = {"x-amzn-errortype": f"{name}Exception:http://internal.example/coral/", "retry-after": "7"}
        answer = status, headers, [json.dumps({"message": message}).encode()]
        detail = assert_sorted(world, bedrock, answer, code)["detail"]
        assert ("`region`" in detail) == (code == "provider_misconfigured" and anthropics != 401)

        bedrock.script[:] = [answer]
        response = relayed(world, bedrock)
        assert ok(response, anthropics)["error"]["message"] == message.removeprefix(passed_on)
        assert response.headers["retry-after"] == "7"


def test_each_of_vertexs_refusals_is_sorted(world, vertex):
    with_fallback(world, vertex)
    for status, name, reason, code, anthropics in (
        (429, "RESOURCE_EXHAUSTED", "", "provider_rate_limited", "rate_limit_error"),
        (503, "UNAVAILABLE", "", "provider_unavailable", "api_error"),
        (403, "PERMISSION_DENIED", "BILLING_DISABLED", "provider_misconfigured", "billing_error"),
        (403, "PERMISSION_DENIED", "IAM_PERMISSION_DENIED", "provider_misconfigured", "permission_error"),
        (404, "NOT_FOUND", "", "provider_misconfigured", "not_found_error"),
        (400, "FAILED_PRECONDITION", "", "provider_misconfigured", "invalid_request_error"),
        (401, "UNAUTHENTICATED", "", "provider_misconfigured", "authentication_error"),
        (400, "INVALID_ARGUMENT", "", "provider_rejected", "invalid_request_error"),
    ):
        error = {
            "error": {"code": status, "message": "Not so.", "status": name, "details": [{"reason": reason}]}
        }
        in_a_list = status, {}, [json.dumps([error]).encode()]  # as streamRawPredict gives it
        assert_sorted(world, vertex, in_a_list, code, moves=code in MOVES or anthropics == "billing_error")

        vertex.script[:] = [(status, {}, [json.dumps(error).encode()])]
        given = relayed(world, vertex).json()
        assert (given["type"], given["error"]["type"], given["error"]["message"]) == (
            "error",
            anthropics,
            "Not so.",
        )

    assert_sorted(world, vertex, (404, {}, [b"<html>No.</html>"]), "provider_misconfigured")
    own = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    assert_sorted(world, vertex, (529, {}, [json.dumps(own).encode()]), "provider_unavailable")
    vertex.script[:] = [(529, {}, [json.dumps(own).encode()])]
    assert ok(relayed(world, vertex), 529) == own


def test_no_error_or_log_shows_the_credentials_or_the_account(world, cloud, caplog):
    caplog.set_level(logging.DEBUG, "app")
    cloud.profile(toml="[relay]")
    world.turn(session := world.session(), "Hello.")
    signature = cloud.requests[0].headers["authorization"][-64:]
    if cloud.kind == "bedrock":
        private = [
            SESSION_TOKEN,
            ACCESS_KEY,
            signature,
            "123456789012",
            "arn:aws:sts::123456789012:role/shop",
        ]
    else:
        private = [cloud.tokens[0], PROJECT, "projects/987654321", "robot@other.iam.gserviceaccount.com"]
        private += ["98765432109", "9876543210987", "Project `7654321`"]
    message = f"Denied to {' and '.join(private)}.\n\nThe Canonical String was 'signed headers'"
    cloud.refuse(403, {"message": message}, times=2)

    shown = world.post_turn(session, "Again.").text + relayed(world, cloud).text
    assert shown.count("Denied to") == 2
    assert [text for text in (*private, "signed headers") if text in shown + caplog.text] == []

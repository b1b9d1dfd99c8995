"""A compressed body counts as a plain one, and a reply is booked however it is labelled."""

import gzip
import json
import zlib

import brotli
import pytest

from app.values.compression import zstd
from tests.support.relay import Canned, booked, relay_profile, sse
from tests.support.world import ok

RESPONSES = "/relay/default/v1/responses"
PACKERS = {
    "gzip": lambda data: gzip.compress(data[:9], mtime=0) + gzip.compress(data[9:], mtime=0),
    "deflate": zlib.compress,
    "zstd": lambda data: zstd.compress(data[:9]) + zstd.compress(data[9:]),
    "br": lambda data: brotli.compress(data, quality=1),
}
REPLY = {"id": "r", "status": "completed", "output": [], "usage": {"input_tokens": 900, "output_tokens": 1}}
WHOLE, STREAM = json.dumps(REPLY).encode(), b"".join(sse({"type": "response.completed", "response": REPLY}))


def post(world, coding, **body):
    packed = PACKERS[coding](json.dumps({"model": "gpt-6.1-sol", **body}).encode())
    return packed, world.http.post(RESPONSES, content=packed, headers={"content-encoding": coding})


@pytest.mark.parametrize("coding", PACKERS)
def test_a_compressed_conversation_is_watched_and_sent_as_written(world, provider, coding):
    relay_profile(world, "responses", url=provider.url, toml="models = []")
    provider.reply, history = Canned([WHOLE]), []
    for instructions in ("You help.", "You help.", "Be brief."):
        history.append({"role": "user", "content": "Hello " * 100_000 * (not history) or "More"})
        packed, response = post(world, coding, instructions=instructions, input=history)
        ok(response)
        received = provider.requests[-1]
        assert (received.body, received.headers["content-encoding"]) == (packed, coding)
        history.append({"role": "assistant", "content": "Hi"})
    assert booked(world) == [None, None, "system_prompt_rebuild"]
    assert len(set(booked(world, "session_id"))) == 1 and all(booked(world, "cost_usd"))
    assert ok(post(world, coding, model="gpt-5")[1], 422)["error"]["code"] == "model_not_allowed"


def test_a_repaired_body_is_sent_plain(world, provider):
    relay_profile(world, "responses", url=provider.url, relay='repairs = ["clock"]')
    ok(post(world, "zstd", instructions="You help.\nIt is 09:30.", input="Hi")[1])
    [received] = provider.requests
    assert json.loads(received.body)["instructions"] == "You help."
    assert "content-encoding" not in received.headers


def test_the_limit_on_a_body_holds_for_what_it_unpacks_to(world, provider):
    world.settings["max_body_bytes"] = limit = 5_000_000
    room = limit - len(json.dumps({"model": "gpt-6.1-sol", "input": ""}))
    for coding in PACKERS:
        assert ok(post(world, coding, input="a" * (room + 1))[1], 413)["error"]["code"] == "body_too_large"
    ok(post(world, "zstd", input="a" * room)[1])
    assert booked(world, "model") == ["gpt-6.1-sol"]


def test_a_reply_is_booked_however_it_is_labelled(world, provider):
    relay_profile(world, "responses", url=provider.url)
    replies = [
        (STREAM, Canned([STREAM], headers={"Content-Type": "Text/Event-Stream"})),
        (STREAM, Canned([STREAM], headers={})),
        (STREAM, Canned([STREAM], headers={"content-type": "application/json"})),
        (WHOLE, Canned([WHOLE], headers={"content-type": "text/event-stream"})),
        (WHOLE, Canned([WHOLE], 201)),
        (b"\n \n" + WHOLE, Canned([b"\n", b" \n", WHOLE])),
        (b"\xef\xbb\xbf" + WHOLE, Canned([b"\xef\xbb\xbf" + WHOLE])),
    ]
    for coding, pack in PACKERS.items():
        for plain in (WHOLE, STREAM):
            chunks = [pack(plain)[:20], pack(plain)[20:]]
            replies.append((plain, Canned(chunks, headers={"Content-Encoding": coding.upper()})))
    for plain, provider.reply in replies:
        assert world.http.post(RESPONSES, json={"model": "gpt-6.1-sol", "input": "Hi"}).content == plain
    assert booked(world, "input_tokens") == [900] * len(replies)

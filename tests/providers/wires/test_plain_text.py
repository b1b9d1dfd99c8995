"""The short way for an event that only adds text gives what the long way gives."""

import json

import pytest

from app.providers import ProviderError, wire_for
from app.providers.errors import ReportedError
from app.providers.wires.chat.reader import ChatReader
from app.providers.wires.reader import Reader
from app.values.profile import Kind

CALL = {"index": 0, "id": "call_1", "function": {"name": "weather", "arguments": "{}"}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def event(delta=None, choice=None, **members):
    choice = {"index": 0, "delta": {"content": "b"} | (delta or {}), "finish_reason": None} | (choice or {})
    return json.dumps(
        {"id": "one", "object": "chat.completion.chunk", "choices": [choice]} | members
    ).encode()


def read(feed, events):
    reader = wire_for(Kind.OPENAI_COMPATIBLE).reader(lambda _: False)
    try:
        return (
            [list(feed(reader, data)) for data in (*events, b"[DONE]")],
            reader.finish(),
            reader.seen_tokens,
        )
    except (ProviderError, ReportedError) as error:
        return type(error), reader.failed, reader.refused


@pytest.mark.parametrize(
    "odd",
    [
        *(event({"content": text}) for text in ("", None, "é\u2028", "\ud83d", [{"text": "c"}], 5)),
        *(event({name: "c"}) for name in ("role", "refusal", "reasoning", "reasoning_content", "novel")),
        event({"tool_calls": [CALL]}),
        *(event(choice=odd) for odd in ({"index": 1}, {"finish_reason": "length"}, {"error": "No."})),
        *(event(**{name: "error"}) for name in ("id", "object", "service_tier", "error")),
        event(usage=USAGE),
        event(x_groq={"usage": USAGE}),
        event(timings={"prompt_n": 20, "cache_n": 80, "predicted_n": 10}),
        event(choices=[]),
        event()[:-1],
        b"[DONE]",
    ],
)
def test_an_event_in_the_middle_of_the_text_loses_nothing(odd):
    for events in ([event(), event(), odd], [event(), odd, event(), event()]):
        assert read(ChatReader.feed, events) == read(Reader.feed, events)


def test_text_as_openai_sends_it_takes_the_short_way(monkeypatch):
    reader = wire_for(Kind.OPENAI_COMPATIBLE).reader(lambda _: False)
    usual = event(choice={"logprobs": None}, service_tier="default", usage=None, obfuscation="x", created=1)
    reader.feed(usual)
    monkeypatch.delattr(Reader, "feed")
    assert [delta.text for delta in reader.feed(usual)] == ["b"]

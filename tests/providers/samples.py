"""A conversation with every kind of message, and a way to send it."""

import asyncio
import json

from app.providers import SIMULATOR_URL, Transport, traits, wire_for
from app.values.calls import CallOptions
from app.values.messages import Image, Message, Role, Text, Tool, ToolCall, ToolResult
from app.values.prefix import Choices, Prefix
from app.values.profile import CacheConfig, Kind, ProviderConfig

ARGUMENTS = r'{"zz": 1.10,"a":"\u00e9"}'
TOOL = Tool("look", "Looks.", {"type": "object", "properties": {"zz": {"type": "number"}, "a": {}}})
MODELS = {
    Kind.ANTHROPIC: "claude-sonnet-5-5",
    Kind.OPENAI: "gpt-6.2-sol",
    Kind.OPENAI_COMPATIBLE: "qwen3",
    Kind.OPENROUTER: "anthropic/claude-sonnet-5.5",
    Kind.DEEPSEEK: "deepseek-v4-pro",
}
FORMATS = [Kind.ANTHROPIC, Kind.OPENAI, Kind.OPENAI_COMPATIBLE]
HELLO = Message.of(Role.USER, "Hello")
CONVERSATION = [
    Message(Role.USER, (Text("context"), Text("What is this?"), Image("data:image/png;base64,AAAA"))),
    Message(
        Role.ASSISTANT, (Text("Looking."), ToolCall("a", "look", ARGUMENTS), ToolCall("b", "look", "{}"))
    ),
    Message(Role.TOOL, (ToolResult("a", 'one "}]}'), ToolResult("b", "two"))),
    Message.of(Role.ASSISTANT, "A cat."),
    Message(Role.USER, (Text("And this?"), Image("https://example.com/dog.png"))),
    Message.of(Role.SYSTEM, "Be brief."),
]


class Setup:
    def __init__(self, kind, model=None, choices=None, lifetime=None, tools=(TOOL,), **provider):
        model = model or MODELS[kind]
        self.wire = wire_for(kind)
        base_url = SIMULATOR_URL + ("" if kind is Kind.ANTHROPIC else "/v1")
        self.provider = ProviderConfig(kind=kind, base_url=base_url, **provider)
        known = traits(kind, model, CacheConfig(lifetime=lifetime))
        settings = self.wire.settings(self.provider, model, known, choices or Choices(), "key", bool(tools))
        self.prefix = Prefix("Static block. " * 400, "Session block.", self.wire.pin(tools), settings)

    def request(self, history=(HELLO,), previous=0):
        entries = [self.wire.encode(item) if isinstance(item, Message) else item for item in history]
        return self.wire.assemble(self.prefix, entries, previous)

    def body(self, history=(HELLO,), previous=0, **options):
        return self.wire.body(self.request(history, previous), CallOptions(**options))

    def json(self, *args, **options):
        return json.loads(self.body(*args, **options), object_pairs_hook=_without_duplicates)

    def send(
        self, app, history=(HELLO,), previous=0, *, environ=None, limit=10**6, taken=(), seen=None, **options
    ):
        self.deltas, self.waits = [], []

        async def sleep(seconds):
            self.waits.append(seconds)

        async def run():
            transport = Transport(environ or {}, max_reply_bytes=limit, simulator=lambda: app, sleep=sleep)
            try:
                return await transport.send(
                    self.provider,
                    self.provider.base_url[0],
                    self.request(history, previous),
                    CallOptions(**options),
                    trace_id="trace",
                    affinity="lineage",
                    taken=taken.__contains__,
                    on_delta=seen or self.deltas.append,
                )
            finally:
                await transport.aclose()

        return asyncio.run(run())


def _without_duplicates(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)

"""A body whose messages are recognised is split exactly as if all of it had been scanned."""

import json
import random

import msgspec
import pytest

from app.services.relay.layouts import Layouts, scan

MESSAGES = [{"role": "user", "content": f'{number} "é" ],\n' * 400} for number in range(40)]
LISTED = json.dumps(MESSAGES[:20])[1:-1]


def as_bytes(parts):
    return [(name, bytes(member)) for name, member in parts.fields.items()], list(map(bytes, parts.history))


def outcome(split, raw):
    try:
        return as_bytes(split(raw, "messages"))
    except (ValueError, msgspec.DecodeError):
        return None


@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {}, {"indent": 2, "ensure_ascii": False}])
def test_a_growing_history_is_scanned_only_at_its_end(style):
    layouts = Layouts()
    for count in range(1, len(MESSAGES)):
        marked = MESSAGES[count] | {"cache_control": {"type": "ephemeral"}}
        raw = json.dumps(
            {"model": "m", "messages": [*MESSAGES[:count], marked], "n": count}, **style
        ).encode()
        parts = layouts.split(raw, "messages")
        assert as_bytes(parts) == outcome(scan, raw)
        if count > 20:
            assert 0 < parts.copied < len(raw) // 3


@pytest.mark.parametrize(
    "shape",
    [
        '{"messages":[%s],"model":"a","messages":[{"role":"user","content":"other"}]}',
        '{"messages":[%s],"model":"a","messages":["other",%s]}',
        '{"messages":[%s],"model":"a","messages":[%s]}',
        '{"metadata":[%s],"model":"a","messages":[%s]}',
        '{"messages": %s ,"model":"a"}',
        '{"messages":[%s,]}',
        '{"messages":[%s',
        '{"messages":[%s]} x',
    ],
)
def test_known_messages_in_another_role_do_not_hide_the_rest(shape):
    layouts, raw = Layouts(), shape.replace("%s", LISTED).encode()
    for body in (raw, raw, b'{"messages":[%b]}' % LISTED.encode(), raw, raw):
        assert outcome(layouts.split, body) == outcome(scan, body)


def test_a_change_to_any_byte_is_seen():
    chance, layouts = random.Random(1), Layouts()
    raw = b'{"model":"a","messages":[%b],"tools":[]}' % LISTED.encode()
    for at in [*range(40), *range(len(raw) - 20, len(raw)), *chance.sample(range(len(raw)), 100)]:
        changed = raw[:at] + bytes([chance.choice(b'"[]{}, x\\')]) + raw[at + 1 :]
        for body in (raw, changed):
            assert outcome(layouts.split, body) == outcome(scan, body)

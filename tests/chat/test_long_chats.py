import json

import pytest

from tests.agents.scenes import SUMMARY, filler, summary_requests, window
from tests.chat.client import Client, breaks, sent, tool

SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}
DEMANDS = {
    "a tool call": {"tools": [tool("weather")], "tool_choice": "required"},
    "a named tool": {
        "tools": [tool("weather")],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
    },
    "json": {"response_format": SCHEMA},
}


def demands(request):
    body = json.loads(request.body)
    forced = body.get("tool_choice") not in (None, "none", {"type": "none"})
    return forced or b"json_schema" in request.body


@pytest.mark.parametrize("demand", DEMANDS)
def test_only_the_summary_request_lifts_a_demand_that_rules_out_a_summary(world, kind, demand):
    window(world, 6000, kind=kind, model="claude-haiku-5-5" if kind == "anthropic" else None)
    chat = Client(world, **DEMANDS[demand])
    chat.say(*(filler(f"Item {number}.", 400) for number in range(6)))

    (summary,) = summary_requests(world)
    assert [request for request in world.sim.requests if not demands(request)] == [summary]
    assert SUMMARY in sent(world)
    assert breaks(world) == breaks(world, cause="compression") == 1
    world.expect_break("the summary request, and the compaction", 2)

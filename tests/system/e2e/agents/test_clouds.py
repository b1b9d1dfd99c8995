"""Claude Code, unmodified, through the relay to stand-ins for Bedrock and Vertex."""

import json

import pytest

from tests.support.client_runs import KEY, Place, claude_code
from tests.support.clouds import Cloud
from tests.support.relay import Received, booked
from tests.support.scripted_task import NOTES, TASKS, ScriptedModel


@pytest.mark.parametrize("kind", ["bedrock", "vertex"])
def test_claude_code_works_over_a_cloud(world, tmp_path, program, kind):
    world.settings["api_keys"] = f"acme:{KEY}"
    (home := tmp_path / "user").mkdir()
    for name, text in NOTES.items():
        (home / name).write_text(text + "\n")
    cloud, model = Cloud(world, kind), ScriptedModel(lambda name: ("Read", {"file_path": str(home / name)}))

    async def answer(headers, fields):
        reply = model(Received("POST", "/v1/messages", headers, json.dumps(fields).encode()))
        return reply.status, b"".join(reply.chunks)

    cloud.model_answer = answer
    cloud.profile(toml='[relay]\nrepairs = ["billing_line"]')
    place = Place(home, home, f"{world.url}/relay/default")
    settings = {"ANTHROPIC_MODEL": cloud.model, "ANTHROPIC_DEFAULT_HAIKU_MODEL": cloud.model}
    try:
        assert "Found apple and birch" in claude_code(program, place, TASKS[0], **settings)
        assert "Found cedar and daisy" in claude_code(program, place, TASKS[1], "-c", **settings)
    finally:
        cloud.stop()

    world.run(world.services.relay.watcher.bookkeeper.flush())
    assert len(cloud.requests) >= 6 and booked(world, "cause, cost_usd > 0") == [(None, True)] * len(
        cloud.requests
    )
    assert not any(KEY in str(request.headers) for request in cloud.requests)
    # It changes the effort in the middle of its history, which each cloud takes under a beta of its own.
    beta = {"bedrock": "mid-conversation-output-config-2026-07-01", "vertex": "per-turn-control-2026-07-01"}[
        kind
    ]
    first = cloud.requests[0]
    assert any("output_config" in message for message in first.json["messages"])
    assert beta in (first.json.get("anthropic_beta") or first.headers["anthropic-beta"].split(","))

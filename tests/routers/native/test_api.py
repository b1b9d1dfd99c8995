"""The shapes of requests and replies, and what bad input gets."""

import json
import logging

import pytest

from app.errors import StartupError
from app.logs import JsonFormatter
from app.main import create_app
from app.settings import Settings
from app.simulator import Reply
from tests.support.world import events, ok


def test_a_stream_starts_carries_the_text_and_finishes(world, kind):
    world.sim.script(Reply("One two\u2028three.", reasoning="Counting.", chunks=4))
    session = world.session()
    with world.http.stream(
        "POST", f"/sessions/{session}/turns", json={"input": "go", "stream": True}
    ) as response:
        received = list(events(response.iter_lines()))

    ids, names, payloads = zip(*received, strict=True)
    assert ids == tuple(range(1, len(ids) + 1))
    assert (*names[:3], names[-1]) == ("turn.started", "step.started", "reasoning.delta", "turn.finished")
    assert (
        "".join(data["text"] for _, name, data in received if name == "text.delta") == "One two\u2028three."
    )
    assert payloads[-1] == ok(world.http.get(f"/sessions/{session}/turns/{payloads[0]['id']}"))
    assert world.metric("time_to_first_token_seconds_count") == 1


@pytest.mark.store
def test_lists_page_through_everything_once(world):
    sessions = [world.session(user="ann") for _ in range(3)]
    turns = [world.turn(sessions[0], f"turn {number}")["id"] for number in range(3)]

    def walk(path, field):
        found, cursor = [], {}
        while True:
            page = ok(world.http.get(path, params={"limit": 2, **cursor}))
            found += [item[field] for item in page["data"]]
            if page["next_cursor"] is None:
                return found
            cursor = {"cursor": page["next_cursor"]}

    assert walk("/sessions", "id") == sessions[::-1]
    assert walk(f"/sessions/{sessions[0]}/turns", "id") == turns
    assert walk(f"/sessions/{sessions[0]}/messages", "role") == ["user", "assistant"] * 3
    assert ok(world.http.get("/sessions?user=bob"))["data"] == []


@pytest.mark.store
def test_an_ended_session_keeps_its_transcript_and_a_deleted_one_is_gone(world):
    session = world.session(metadata={"topic": "tea"})
    world.turn(session, "hello")

    ended = ok(world.http.post(f"/sessions/{session}/end"))
    assert (ended["status"], ended["metadata"], ended["totals"]["turns"]) == ("ended", {"topic": "tea"}, 1)
    assert ok(world.post_turn(session, "more"), 409)["code"] == "session_ended"
    assert len(world.messages(session)) == 2
    ok(world.http.delete(f"/sessions/{session}"), 204)
    assert ok(world.post_turn(session, "more"), 404)["code"] == "session_not_found"


@pytest.mark.parametrize("name", ["missing", "../profiles/default", "."])
def test_an_unknown_profile_is_a_404(world, name):
    assert ok(world.http.post("/sessions", json={"profile": name}), 404)["code"] == "profile_not_found"


def test_a_broken_profile_names_its_file_and_line_and_never_replaces_a_good_version(world):
    session = world.session()
    world.turn(session, "one")
    for profile in ("default", "new"):
        world.write("profile.toml", 'model = "m"\ntimezon = "UTC"\n', profile=profile)

    for response in (world.http.post("/refresh"), world.http.post("/sessions", json={"profile": "new"})):
        assert "profile.toml, line 2" in ok(response, 422)["detail"]
    assert world.turn(session, "two")["cache"]["prefix"] == "extended"
    assert world.turn(world.session(), "one")["model"] == "claude-sonnet-5-5"


def test_with_no_provider_the_simulator_answers_and_says_so(world, caplog):
    world.write("profile.toml", 'model = "claude-sonnet-5-5"')
    world.write("SOUL.md", "Be kind.", profile="bare")

    assert world.turn(world.session(), "hello")["model"] == "simulator/claude-sonnet-5-5"
    assert world.turn(world.session(profile="bare"), "hello", stream=True)["model"] == "simulator"
    assert any("runs on the simulator" in line for line in caplog.messages)


def test_the_environment_supplies_provider_and_model_at_the_next_refresh(world):
    world.write("profile.toml", "")
    session = world.session()
    world.turn(session, "one")
    world.environ |= {"OPENAI_BASE_URL": world.sim_url + "/v1", "ANTHROPIC_API_KEY": "sk-unused"}
    world.restart(model="my-model")

    assert world.turn(session, "two")["model"] == "simulator"
    world.refresh()
    assert world.turn(session, "three")["cache"]["cause"] == "model_switch"
    assert (world.last.format, world.last.json["model"], len(world.last.messages)) == ("chat", "my-model", 5)


@pytest.mark.parametrize(("keys", "cause"), [("", "WARMPREFIX_API_KEYS"), ("web:secret", "no provider")])
def test_beyond_loopback_it_needs_keys_and_a_provider(tmp_path, keys, cause):
    with pytest.raises(StartupError, match=cause):
        create_app(Settings(home=tmp_path, api_keys=keys), environ={}, public=True)


def test_logs_carry_the_request_id_and_no_text_or_key(world, caplog):
    caplog.set_level(logging.DEBUG, logger="app")
    caplog.handler.setFormatter(JsonFormatter())
    world.settings["api_keys"] = "web:tenant-secret"
    world.http.headers["Authorization"] = "Bearer tenant-secret"
    session = world.session(user="private-name")
    response = world.post_turn(session, "private words", headers={"X-Request-Id": "trace-7"})
    world.http.get("/healthz")

    lines = [json.loads(line) for line in caplog.text.splitlines()]
    assert response.headers["x-request-id"] == "trace-7"
    assert any(line.get("request_id") == "trace-7" and line.get("status") == 200 for line in lines)
    assert not any(secret in caplog.text for secret in ("private", "tenant-secret", "sk-test", "Rule 1"))


def test_the_probes_need_no_key(world):
    world.settings["api_keys"] = "web:secret"

    assert [
        world.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics", "/sessions")
    ] == [
        200,
        200,
        200,
        401,
    ]


@pytest.mark.parametrize(
    ("path", "allowed"), [("/sessions", "GET, POST"), ("/turns", "POST"), ("/console/refresh", "GET, POST")]
)
def test_a_wrong_method_is_told_all_the_right_ones(world, path, allowed):
    response = world.http.put(path)
    assert ok(response, 405)["code"] == "method_not_allowed"
    assert response.headers["allow"] == allowed

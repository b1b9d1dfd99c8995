"""Ten times the input costs about ten times the work, on every route that takes text, whatever the text.

To add a route, write a function under `@route`. GROWTH_SEEDS=20 tries more mixtures than the suite does.
"""

import os
import random
from functools import partial

import pytest

from app.services.tools import rounds
from tests.support.files import document
from tests.support.rehearsals import rehearse
from tests.support.work import metered
from tests.support.world import ok

SMALL, LARGE = 100, 1000
MAX_GROWTH = 20
"""Linear work grows 10 times, n log n about 15 times, and quadratic work 100 times."""
NOISE = {"lines": 5000, "regex steps": 5000, "bytes": 1_000_000}
"""Above what background jobs and the test's own client add."""

RUNS = (
    *(" ", "\t", "\n", "\r\n", "<", "[", "{", "(", "\\", '"', "*", "-", ".", "1", "a", "\u0301", "語"),
    *("a. ", "1:", "Jan ", "---\n", "Same.\n", "<think>", "</turn_note", '<prompt_section name="">\n'),
)
ROUTES = {}
WITHOUT_TEXT = {"POST /sessions/{session_id}/" + name for name in ("fork", "rewind", "tokens")} | {
    "PATCH /users/{user}/skills/{skill}",
    "POST /users/{user}/tokens",
    "POST /refresh/{epoch}/rollback",
}


def awkward(seed, size):
    """Long runs of a few things, each after an opening that never closes."""
    rng = random.Random(seed)
    runs = [rng.choice(("", "<", "</", '"', "Jan", "{{")) + run * size for run in rng.sample(RUNS, 3)]
    return "".join([*runs, "a <", " " * size, "b"])


def route(*names):
    """The function gets the world, an awkward text and its size, and returns the request to measure."""

    def register(prepare):
        ROUTES[prepare] = names
        return prepare

    return register


def tools(text, size):
    properties = {f"field{number}": {"type": "string"} for number in range(size)}
    return [{"name": "look", "description": text, "parameters": {"type": "object", "properties": properties}}]


def post(world, path, body, status=200):
    return lambda: ok(world.http.post(path, json=body), status)


def chat(world, *messages):
    listed = [{"role": role, "content": content} for role, content in messages]
    return post(world, "/v1/chat/completions", {"model": "default", "messages": listed})


@route("POST /sessions/{session_id}/turns")
def turn(world, text, size):
    parts = [{"type": "text", "text": part} for part in (text, *["Hi"] * (size - 1))]
    return partial(world.turn, world.session(), parts, context={"page": text}, stream=True)


@route("POST /ai-sdk/{profile}")
def ui_message(world, text, size):
    parts = [{"type": "text", "text": part} for part in (text, *["Hi"] * (size - 1))]
    messages = [{"id": "1", "role": "user", "parts": each} for each in (*[parts[-1:]] * size, parts)]
    body = {"id": f"chat-{len(world.sim.requests)}", "messages": messages}
    return lambda: world.http.post("/ai-sdk/default", json=body).raise_for_status()


@route("POST /turns")
def turn_by_key(world, text, size):
    return post(world, "/turns", {"key": f"chat-{len(world.sim.requests)}", "input": text})


@route("POST /sessions/{session_id}/warm", "POST /warm", "POST /ai-sdk/{profile}/{chat_id}/warm")
def warmings(world, text, size):
    session, draft = world.session(), {"input": text}
    requests = (
        post(world, f"/sessions/{session}/warm", draft | {"tools": tools(text, size)}),
        post(world, "/warm", draft | {"key": session, "instructions": text}),
        post(world, f"/ai-sdk/default/{session}/warm", draft),
    )
    return lambda: [request() for request in requests]


@route("POST /sessions/{session_id}/turns/{turn_id}/regenerate")
def regenerated_with_files(world, text, size):
    files = [document(content.encode(), "text/plain") for content in (text, *["Hi"] * (size // 10))]
    turn = world.turn(session := world.session(), files)["id"]
    return post(world, f"/sessions/{session}/turns/{turn}/regenerate", {})


@route("POST /sessions/{session_id}/turns/{turn_id}/feedback")
def feedback(world, text, size):
    turn = world.turn(session := world.session(), "Hi")["id"]
    return post(world, f"/sessions/{session}/turns/{turn}/feedback", {"score": 1, "comment": text[:10_000]})


@route("POST /sessions/{session_id}/messages")
def added_message(world, text, size):
    return post(world, f"/sessions/{world.session()}/messages", {"role": "user", "text": text}, 201)


@route("PATCH /sessions/{session_id}")
def changed_instructions(world, text, size):
    def lines(word):
        return text + "".join(f"\n{word if line % 3 == 0 else 'Rule'} {line}" for line in range(size // 2))

    world.turn(session := world.session(instructions=lines("Old")), "Hello")

    def request():
        ok(world.http.patch(f"/sessions/{session}", json={"instructions": lines("New")}))
        world.turn(session, "Hello again")

    return request


@route("POST /sessions")
def instructions(world, text, size):
    text += '<prompt_section name="">\n' * size
    return lambda: world.turn(world.session(instructions=text), "Hello")


@route("POST /sessions/{session_id}/tools/reload")
def reloaded_tools(world, text, size):
    session = world.session()
    return post(world, f"/sessions/{session}/tools/reload", {"tools": tools(text, size)})


@route("POST /sessions/import")
def imported(world, text, size):
    world.turn(session := world.session(), text)
    return post(world, "/sessions/import", ok(world.http.get(f"/sessions/{session}/export")), 201)


@route("POST /v1/chat/completions")
def chat_text(world, text, size):
    return chat(world, ("system", text), ("user", "Hi"), ("assistant", text), ("user", text))


@route("POST /v1/chat/completions")
def chat_with_one_role_in_a_row(world, text, size):
    return chat(
        world, ("user", f"Hi {len(world.sim.requests)}"), *[("assistant", "a")] * 4 * size, ("user", "So?")
    )


@route("PATCH /users/{user}/memory")
def memory(world, text, size):
    operations = [{"action": "add", "content": text}, {"action": "remove", "old_text": "<"}]
    return lambda: world.http.patch("/users/ada/memory", json={"operations": operations})


@route("PUT /profiles/{name}/skills/{skill}")
def skill(world, text, size):
    body = {"content": f"Do this. {text}", "description": "A skill.", "files": {"notes.md": text}}
    return lambda: ok(world.http.put("/profiles/default/skills/notes", json=body))


@route("PUT /profiles/{name}")
def push(world, text, size):
    files = {"SOUL.md": text, **{f"context/{number}.md": "A rule." for number in range(size // 20)}}
    return lambda: world.http.put("/profiles/default", json={"files": files})


@route("POST /refresh")
def refresh(world, text, size):
    def prompt(word):
        return text + "".join(f"\n{word if line % 3 == 0 else 'Rule'} {line}" for line in range(size // 2))

    world.write("SOUL.md", prompt("Old"))
    world.refresh(mode="new_sessions")
    world.turn(session := world.session(), "Hello")
    world.write("SOUL.md", prompt("New"))

    def request():
        world.refresh(mode="append", session_id=session)
        world.turn(session, "Hello again")

    return request


@route("POST /rehearsals")
def rehearsal(world, text, size):
    session = world.session(instructions=text + '<prompt_section name="">\n' * size)
    world.turn(session, text, context={"page": text})
    return partial(rehearse, world, turns=1, judge=text[:4000])


@route("POST /keys")
def key(world, text, size):
    world.services.access.stored.required = True
    return lambda: world.http.post("/keys", json={"tenant": text, "name": text, "expires_in": text})


@route()
def console(world, text, size):
    world.turn(session := world.session(), text)
    return lambda: world.http.get(f"/console/sessions/{session}").raise_for_status()


@pytest.mark.parametrize("attempt", range(int(os.environ.get("GROWTH_SEEDS", "1"))))
@pytest.mark.parametrize("prepare", ROUTES, ids=lambda prepare: prepare.__name__)
def test_work_grows_with_the_input_and_no_faster(world, prepare, attempt):
    seed = f"{prepare.__name__} {attempt}"
    world.profile(soul="Be brief.", toml='toolsets = ["memory"]')
    for path in world.home.glob("profiles/**/*"):  # new files are read at each request, for two seconds
        os.utime(path, (0, 0))
    with metered(world.loop) as meter:
        prepare(world, awkward(seed, 2), 2)()  # the first request imports modules and fills caches
        first, small, large, last = (
            meter.measure(prepare(world, awkward(seed, size), size)) for size in (1, SMALL, LARGE, 1)
        )

    fixed = first & last  # the lesser of each, since one may have compiled a statement or grown a cache
    assert large["lines"] > 0
    for unit, noise in NOISE.items():
        allowed = MAX_GROWTH * max(small[unit] - fixed[unit], 0) + noise
        assert large[unit] - fixed[unit] <= allowed, f"{unit}: {fixed[unit]}, {small[unit]}, {large[unit]}"


def test_each_result_of_a_large_round_finds_its_call_at_once(world, monkeypatch):
    """The meter does not see a scan in C, so this counts how often the ids are compared."""
    compared = []

    class Id(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return super().__eq__(other)

    def check(state, results, real=rounds.check_results):
        real(state, [result.replace(id=Id(result.id)) for result in results])

    monkeypatch.setattr(rounds, "check_results", check)
    ids = [f"call_{number}" for number in range(SMALL)]
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [{"id": one, "function": {"name": "look"}} for one in ids]},
        *({"role": "tool", "tool_call_id": one, "content": "Done."} for one in ids),
    ]
    post(world, "/v1/chat/completions", {"model": "default", "messages": messages})()
    assert 0 < len(compared) <= 4 * SMALL


def test_every_route_with_a_body_is_measured_or_takes_no_text(world):
    with_a_body = {
        f"{method.upper()} {path}"
        for path, operations in world.app.openapi()["paths"].items()
        for method, operation in operations.items()
        if "requestBody" in operation
    }
    assert with_a_body - WITHOUT_TEXT - {name for names in ROUTES.values() for name in names} == set()

"""Export and import: a moved session goes on as if it had stayed."""

import json
import shutil

import pytest

from app.simulator import Call, Reply
from tests.support.world import SOUL, ok

WEATHER = {
    "name": "weather",
    "parameters": {"type": "object", "properties": {"zone": {}, "at": {"minimum": 1.0}}},
}
PICTURE = [
    {"type": "text", "text": "What is this?\u2028"},
    {"type": "image", "url": "https://example.com/a.png"},
]


def lived_in(world, service):
    """A session with an image, reasoning, a finished tool round and an open one."""
    session = service.session(
        user="ada", instructions="Be brief.", tools=[WEATHER], metadata={"plan": "gold"}
    )
    world.sim.script(
        Reply("A café. ", reasoning="Hmm.", calls=[Call("weather", '{ "zone":"b",  "at":1.50 }', "call_1")]),
        Reply("It rains.", extra={"future": {"b": 1, "a": 2}}),
        Reply(calls=[Call("weather", id="call_2")]),
    )
    service.turn(session, PICTURE, context={"page": "/home"})
    service.turn(session, tool_results=[{"id": "call_1", "content": "", "is_error": True}])
    service.turn(session, "And tomorrow?")
    return session


def export(service, session):
    return ok(service.http.get(f"/sessions/{session}/export"))


def load(service, document):
    return ok(service.http.post("/sessions/import", json=document), 201)


def go_on(service, session):
    return service.turn(session, tool_results=[{"id": "call_2", "content": "Sun"}])


def as_tenant(service, key="acme-key"):
    service.http.headers["authorization"] = f"Bearer {key}"
    return service


@pytest.mark.store
def test_a_session_moved_from_sqlite_sends_the_bytes_that_it_would_have_sent(
    keyed, kind, elsewhere, tmp_path, empty_sqlite
):
    source = as_tenant(keyed.replica(database_url=f"sqlite:///{shutil.copy(empty_sqlite, tmp_path)}"))
    target = as_tenant(elsewhere())
    session = lived_in(keyed, source)
    reformatted = json.loads(json.dumps(export(source, session), sort_keys=True))

    moved = load(target, reformatted)
    assert target.messages(session) == source.messages(session)
    turn = go_on(target, session)
    sent = keyed.last
    keyed.uncommitted.add(turn["id"])
    go_on(source, session)

    assert (moved["id"], moved["user"], moved["metadata"]) == (session, "ada", {"plan": "gold"})
    assert sent.body == keyed.last.body
    assert (turn["cache"]["prefix"], turn["cache"]["cause"]) == ("extended", None)
    assert turn["usage"]["cached_tokens"] > len(SOUL) / 5


def test_a_compacted_session_moves_with_its_whole_transcript_and_its_pending_cause(world, elsewhere):
    session, target = world.session(), elsewhere()
    for number in range(8):
        world.turn(session, f"Part {number}. " * 300)
    world.sim.script(Reply("They counted."))
    assert ok(world.http.post(f"/sessions/{session}/compact"))["compacted"]
    world.expect_break("the compaction")

    load(target, export(world, session))
    cache = target.turn(session, "Go on")["cache"]

    assert (cache["cause"], cache["also"]) == ("compression", [])
    assert len(target.messages(session)) == 18
    assert "They counted." in world.last.body.decode()


def test_an_admins_export_keeps_its_prompt_where_the_profile_differs(world, elsewhere):
    session = lived_in(world, world)
    document = export(world, session)
    world.profile(soul="Another soul.")
    target = elsewhere()
    target.refresh()

    load(target, document)

    assert go_on(target, session)["cache"]["prefix"] == "extended"
    world.expect_break("a refresh after the import")
    target.refresh()
    assert target.turn(session, "And now?")["cache"]["cause"] == "system_prompt_rebuild"


def test_a_tenants_export_lacks_the_operators_prompt_and_takes_the_targets(keyed, elsewhere):
    session = lived_in(keyed, as_tenant(keyed))
    document = export(keyed, session)
    keyed.profile(soul="Another soul.")
    target = as_tenant(elsewhere())
    keyed.expect_break("the target has another soul")

    load(target, document)

    assert "Rule 1" not in json.dumps(document)
    assert go_on(target, session)["cache"]["cause"] == "system_prompt_rebuild"
    assert keyed.last.system_text.startswith("Another soul.")


def test_a_session_moves_to_a_profile_on_another_kind_of_provider(world, elsewhere):
    session = lived_in(world, world)
    document = export(world, session)
    world.profile(kind="openai")
    target = elsewhere()
    world.expect_break("another format")

    load(target, document)

    assert go_on(target, session)["cache"]["cause"] == "model_switch"
    assert world.last.format == "responses"


def test_importing_does_not_escape_a_refresh(world):
    session = world.session()
    world.turn(session, "Hello")
    document = export(world, session)
    world.profile(soul="The fix.")
    world.refresh()

    world.turn(load(world, document)["id"], "Again")

    assert world.last.system_text.startswith("The fix.")


def test_a_taken_id_and_key_stay_with_their_session(world):
    session = ok(world.http.post("/turns", json={"key": "chat-1", "input": "Hello"}))["session_id"]
    document = export(world, session)

    copy = load(world, document)
    assert (copy["id"] != session, copy["key"]) == (True, None)
    assert world.turn(copy["id"], "Again")["cache"]["prefix"] == "extended"
    assert export(world, session) == document

    ok(world.http.delete(f"/sessions/{session}"), 204)
    load(world, document)
    assert ok(world.http.post("/turns", json={"key": "chat-1", "input": "Back"}))["session_id"] == session


def test_a_replica_never_mistakes_an_import_for_the_erased_session_that_it_holds_warm(world):
    session, other = world.session(), world.replica()
    world.turn(session, "Kept")
    document = export(world, session)
    world.uncommitted.add(other.turn(session, "Erased")["id"])
    ok(world.http.delete(f"/sessions/{session}"), 204)
    load(world, document)

    world.turn(session, "Instead")
    other.turn(session, "And then")

    assert b"Instead" in world.last.body
    assert b"Erased" not in world.last.body


def test_a_session_without_a_turn_moves_too(world, elsewhere):
    session, target = world.session(instructions="Be brief."), elsewhere()

    load(target, export(world, session))

    assert target.turn(session, "Hello")["cache"]["prefix"] == "new"
    assert "Be brief." in world.last.system_text


def test_a_session_without_a_user_takes_its_memory_and_skills_along(world, elsewhere):
    world.profile(toml='toolsets = ["memory", "skills"]')
    session, target = world.session(), elsewhere()
    remember = {"target": "user", "action": "add", "content": "Likes okapis"}
    learn = {
        "action": "create",
        "name": "zoo",
        "content": "---\nname: zoo\ndescription: Plan a visit\n---\nGo.",
    }
    world.sim.script(
        Reply(calls=[Call("memory", json.dumps(remember)), Call("skill_manage", json.dumps(learn))])
    )
    world.turn(session, "Hello")
    world.expect_break("a refresh reads the memory")

    load(target, export(world, session))
    target.refresh()
    target.turn(session, "Again")

    assert "Likes okapis" in world.last.system_text
    assert "zoo: Plan a visit" in world.last.system_text


def test_a_list_of_openai_messages_becomes_a_session(world, kind):
    call = {
        "id": "functions.weather:0",
        "type": "function",
        "function": {"name": "weather", "arguments": "{}"},
    }
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Will it rain?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    session = load(world, {"messages": messages, "tools": [WEATHER], "user": "ada"})["id"]

    moved = load(world, export(world, session))["id"]
    world.turn(moved, tool_results=[{"id": call["id"], "content": "Sun"}])

    assert "Be brief." in world.last.system_text
    assert b"Will it rain?" in world.last.body
    assert [message["role"] for message in world.messages(session)] == ["user", "assistant"]


def test_a_bare_list_of_messages_will_do(world):
    session = load(world, [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}])[
        "id"
    ]

    assert [message["text"] for message in world.messages(session)] == ["Hello", "Hi"]

import pytest

from app.simulator import Fault
from tests.support.scenes import WEATHER, calling, post
from tests.support.world import ok


def patch(world, session, status=200, **body):
    return ok(world.http.patch(f"/sessions/{session}", json=body), status)


def keyed(world, status=200, **body):
    return ok(world.http.post("/turns", json={"key": "chat", "input": "Hi", **body}), status)


@pytest.mark.store
def test_a_title_and_metadata_change_apart(world):
    session = world.session(title="New chat", metadata={"a": 1})
    assert patch(world, session, title="Refund")["metadata"] == {"a": 1}
    world.turn(session, "Hi")
    patch(world, session, metadata={"b": 2})

    stored = ok(world.http.get(f"/sessions/{session}"))
    assert (stored["title"], stored["metadata"]) == ("Refund", {"b": 2})
    assert patch(world, session, title=None)["title"] is None


@pytest.mark.store
def test_new_instructions_come_as_one_note_and_join_the_prompt_once_it_is_cold(world, kind):
    world.profile(kind=kind, toml='[cache]\nlifetime = "5m"')
    world.turn(session := world.session(instructions="Speak French."), "One")
    patch(world, session, instructions="Speak Dutch.")
    world.restart()
    world.sim.script(Fault(400))
    world.post_turn(session, "This one fails.")

    causes = [world.turn(session, text)["cache"]["cause"] for text in ("Two", "Three")]
    assert (causes, world.last.body.count(b"Speak Dutch.")) == ([None, None], 1)
    assert "French" in world.last.system_text

    world.clock.advance(2 * 86_400)
    world.expect_break("the cache is cold")
    assert world.turn(session, "Four")["cache"]["cause"] == "cache_expired"
    assert "Dutch" in world.last.system_text and "French" not in world.last.system_text


def test_a_prompt_that_changes_after_a_note_supersedes_the_note(world):
    world.turn(session := world.session(instructions="Speak French."), "One")
    patch(world, session, instructions="Speak Dutch.")
    world.turn(session, "Two")
    patch(world, session, instructions="Speak Welsh.", mode="next_turn")
    world.expect_break("the new instructions")

    assert world.turn(session, "Three")["cache"]["cause"] == "system_prompt_rebuild"
    assert "Welsh" in world.last.system_text
    assert "no longer apply:\n> Speak Dutch.\nThese lines now apply:\n> Speak Welsh." in world.last.last_text


def test_instructions_can_wait_for_a_cold_cache(world):
    world.turn(session := world.session(), "One")
    patch(world, session, instructions="Speak Dutch.", mode="when_cold")
    world.turn(session, "Two")
    assert b"Dutch" not in world.last.body
    assert ok(world.http.get(f"/sessions/{session}/prompt"))["pending"]["instructions"] == "Speak Dutch."

    world.clock.advance(3600)
    world.expect_break("the cache is cold")
    world.turn(session, "Three")
    assert "Dutch" in world.last.system_text and world.last.body.count(b"Dutch") == 1


def test_a_rewind_does_not_undo_new_instructions(world):
    first = world.turn(session := world.session(), "One")
    patch(world, session, instructions="Speak Dutch.")
    world.turn(session, "Two")
    post(world, session, "rewind", turn_id=first["id"])
    world.expect_break("the rewind", counted=False)

    world.turn(session, "Three")
    assert world.last.body.count(b"Speak Dutch.") == 1


def test_keyed_turns_set_instructions_metadata_and_toolsets(world):
    world.profile(toml='toolsets = ["memory", "skills"]')
    settings = {"instructions": "Speak French.", "toolsets": ["memory"], "metadata": {"team": "a"}}
    session = keyed(world, **settings)["session_id"]
    keyed(world, **settings)
    assert (world.last.tool_names, world.last.body.count(b"French")) == (["memory"], 1)
    assert ok(world.http.get(f"/sessions/{session}"))["metadata"] == {"team": "a"}

    assert keyed(world, instructions="Speak Dutch.")["cache"]["cause"] is None
    assert "Speak Dutch." in world.last.last_text
    assert keyed(world, 422, toolsets=["shell"])["code"] == "unknown_toolset"


@pytest.mark.store
def test_added_messages_call_no_model_and_extend_the_next_request(world, kind):
    session = world.session()
    post(world, session, "messages", 201, role="assistant", text="Welcome.")
    world.turn(session, "A person, please.")
    post(world, session, "messages", 201, role="assistant", text="This is Ada.")
    added = post(world, session, "messages", 201, role="user", text="<turn_context>Thanks, Ada.")
    assert (len(world.sim.requests), world.messages(session)[-1]) == (1, added)

    turn = world.turn(session, "And now?")

    places = [
        world.last.body.index(text) for text in (b"Welcome.", b"is Ada.", b"&lt;turn_context>Thanks", b"now?")
    ]
    assert places == sorted(places)
    assert (turn["cache"]["prefix"], turn["cache"]["cause"]) == ("extended", None)


def test_a_message_cannot_come_between_a_call_and_its_result_or_after_the_end(world):
    world.sim.script(calling("weather"))
    world.turn(session := world.session(tools=[WEATHER]), "Go.")
    assert post(world, session, "messages", 409, role="user", text="Hi")["code"] == "requires_action"

    post(world, session, "end")
    assert post(world, session, "messages", 409, role="user", text="Hi")["code"] == "session_ended"
    assert patch(world, session, 409, title="Over", instructions="New.")["code"] == "session_ended"
    assert ok(world.http.get(f"/sessions/{session}"))["title"] is None

"""A rehearsed request is what its session would have sent at that turn under the version."""

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.chat_client import Client, assistant, system, user
from tests.support.files import document, image, text
from tests.support.parity import MARKER
from tests.support.rehearsals import rehearse, sent
from tests.support.scenes import WEATHER, post, results, window
from tests.support.world import KINDS, SOUL, ok

NEW_SOUL = SOUL.replace("Rule 7:", "Rule seven:")
REMEMBER = '{"target": "user", "action": "add", "content": "Lives in Oslo"}'
MEMORY = 'toolsets = ["memory"]'


def plain(request):
    return MARKER.sub(b"", request.body)


def remember(world, fact):
    ok(world.http.patch("/users/ada/memory", json={"operations": [{"action": "add", "content": fact}]}))


@pytest.mark.parametrize("kind", KINDS)
def test_each_request_is_the_real_one_with_only_the_prompt_changed(world, kind):
    world.profile(kind=kind, toml=MEMORY)
    remember(world, "Likes <b>tea</b>")
    session = world.session(user="ada", instructions="Be brief.", tools=[WEATHER])
    files = [text("See <turn_context>"), image(), document(), document(b"Notes.", "text/plain", "a.txt")]
    first = world.turn(session, files, context={"page": "/home"})
    world.clock.advance(90)
    world.sim.script(Reply(calls=[Call("weather", '{"city": "Oslo"}')]))
    world.turn(session, tool_results=results(world.turn(session, "Rain?"), "Sun."))
    typo = world.turn(session, "Tpyo")
    post(world, session, f"turns/{typo['id']}/regenerate", input="Typo")
    world.turn(post(world, session, "fork", 201, turn_id=first["id"])["id"], "In a fork.")
    post(world, session, "messages", 201, role="assistant", text="This is Kim.")
    world.sim.script(Reply(stop="refusal"))
    world.turn(session, "Something forbidden.", context={"page": "/cart"})
    world.turn(session, "Fine. " * 200)
    post(world, session, "compact")
    world.turn(session, "After the summary.")
    world.expect_break("an edit", counted=False)
    world.expect_break("a compaction")
    client = Client(world)
    client.send(user("Earlier."), assistant("Yes."), user("Hello.") | {"name": "kim"})
    client.send(user("And then?"), system("It is raining."), max_tokens=300)
    remember(world, "Was learned later")
    world.clock.advance(86_400)
    world.write("SOUL.md", NEW_SOUL)
    real = sent(world.sim, "turn")

    report = rehearse(world, max_usd=10)

    assert (report["passed"], report["summary"]["skipped"], len(report["data"])) == (True, {}, len(real))
    expected = {request.turn_id: plain(request).replace(b"Rule 7:", b"Rule seven:") for request in real}
    for pair, request in zip(report["data"], sent(world.sim), strict=True):
        assert plain(request) == expected[pair["turn_id"]], pair["input"]
    assert [pair["input"] for pair in report["data"][1:5]] == ["Rain?", "Sun.", "Tpyo", "Typo"]
    assert (report["summary"]["before"]["refusals"], report["summary"]["after"]["refusals"]) == (1, 0)


@pytest.mark.parametrize("change", [{}, {"kind": "openai", "toml": 'timezone = "Asia/Tokyo"'}])
def test_notes_and_another_provider_give_what_a_fork_sends_after_the_real_refresh(world, change):
    """Each turn has a fork from just before it, which then takes that turn under the version."""
    session, forks = world.session(), {}
    world.turn(session, "One.")
    world.write("SOUL.md", SOUL.replace("Rule 3:", "Rule three:"))
    world.refresh(mode="append")
    ok(world.http.patch(f"/sessions/{session}", json={"instructions": "Speak Dutch.", "mode": "append"}))
    for said in ("Carries the note.", "Follows the note."):
        forks[said] = post(world, session, "fork", 201)["id"]
        world.turn(session, said)
    world.profile(soul=NEW_SOUL, **change)

    rehearse(world, turns=2)

    world.refresh()
    for (said, fork), request in zip(forks.items(), sent(world.sim), strict=True):
        world.turn(fork, said)
        assert plain(request) == plain(world.last), said
    first, second = sent(world.sim)
    assert b"Rule three" not in first.body and b"Rule three" in second.body


def test_the_same_calls_get_the_recorded_results_and_other_calls_are_the_finding(world):
    world.profile(toml=MEMORY)
    view = Call("memory", '{"target": "user", "action": "remove", "old_text": "nothing"}')
    for said in ("Same.", "Other.", "None."):
        world.sim.script(Reply("Noting.", calls=[Call("memory", REMEMBER), view]), Reply("Noted."))
        world.turn(world.session(user=said), said)
    recorded = [block["content"] for block in world.sim.requests[1].messages[-1]["content"]]
    respelled = Call("memory", '{"content":"Lives in Oslo","action":"add","target":"user"}', "new_id")
    other = Call("memory", REMEMBER.replace("Oslo", "Rome"))
    world.sim.script(Reply(calls=[view, respelled]), Reply("Done."), Reply(calls=[other]), Reply("No."))
    memories = world.sql("SELECT * FROM memories")

    report = rehearse(world)

    answers = sent(world.sim)[1].messages[-1]["content"]
    assert [block["content"] for block in answers] == recorded[::-1] != recorded
    assert answers[1]["tool_use_id"] == "new_id" and len(sent(world.sim)) == 4
    assert [(p["before"]["text"], p["after"]["text"], p["tool_calls_changed"]) for p in report["data"]] == [
        ("Noting.\n\nNoted.", "Done.", False),
        ("Noting.\n\nNoted.", "", True),
        ("Noting.\n\nNoted.", "No.", True),
    ]
    assert report["data"][1]["after"]["tool_calls"] == [{"name": "memory", "arguments": other.arguments}]
    assert report["summary"]["tool_calls_changed"] == 2
    assert world.sql("SELECT * FROM memories") == memories


def test_a_forced_call_and_a_compaction_in_mid_turn_are_replayed(world):
    window(world, 6000, kind="openai-compatible", toml=MEMORY)
    session = world.session(user="ada")
    steps = (Reply(calls=[Call("memory", REMEMBER, "call_1")]), Reply("Noted."))
    world.sim.script(*steps)
    world.turn(session, "Remember it.", options={"tool_choice": "required"})
    world.sim.script(*steps)
    rehearse(world)
    assert list(map(plain, sent(world.sim))) == list(map(plain, sent(world.sim, "turn")))

    world.turn(session, "Long. " * 500)
    steps = (Reply(calls=[Call("memory", REMEMBER, "call_2")]), Reply("Again."))
    world.sim.script(steps[0], Fault(400, code="context_length_exceeded"), Reply("A summary."), steps[1])
    world.turn(session, "Once more.")
    world.expect_break("the forced choice is lifted, and the compaction", 2)
    world.sim.script(*steps)
    assert rehearse(world, turns=1)["data"][0]["after"]["text"] == "Again."
    assert list(map(plain, sent(world.sim)[-2:])) == list(map(plain, sent(world.sim, "turn")[-3:-1]))


def test_a_versions_tools_are_sent_and_erased_memory_is_not(world):
    world.profile(toml=MEMORY)
    remember(world, "A secret")
    world.turn(world.session(user="ada"), "Hello.")
    world.profile(toml='[client_tools.look]\ndescription = "Looks."')
    rehearse(world)
    assert (world.last.tool_names, b"A secret" in world.last.body) == (["look"], False)

    world.profile(toml=MEMORY)
    ok(world.http.delete("/users/ada/memory"), 204)
    report = rehearse(world)
    assert (report["passed"], len(sent(world.sim))) == (False, 1)
    assert report["summary"]["skipped"] == {"Its prompt shows something that has been erased since.": 1}


def test_a_skill_is_read_from_the_version_and_the_judge_is_shown_its_edit(world):
    skill = "---\nname: refunds\ndescription: Refund an order.\n---\n\nRefunds take {} days."
    world.write("skills/refunds/SKILL.md", skill.format(10))
    steps = (Reply(calls=[Call("skill_view", '{"name": "refunds"}')]), Reply("Done."))
    world.sim.script(*steps, *steps)
    world.turn(world.session(), "How long?")
    world.write("skills/refunds/SKILL.md", skill.format(30))

    rehearse(world, judge="Which?")

    [result] = sent(world.sim)[1].messages[-1]["content"]
    assert "take 30 days" in str(result) and "take 10 days" not in str(result)
    assert "-Refunds take 10 days.\n+Refunds take 30 days." in sent(world.sim, "judge")[0].system_text

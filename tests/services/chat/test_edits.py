"""A client changes its history before the newest reply."""

import base64

import pytest

from app.simulator import Call, Fault, Reply
from tests.services.learning.steps import LEARNS, add
from tests.support.chat_client import SYSTEM, Client, assistant, breaks, result, sent, sessions, tool, user
from tests.support.files import PNG
from tests.support.parity import divergence
from tests.support.world import ok

NAMES = pytest.mark.parametrize("name", [None, "chat-17", "by id"])
THINKS = 'extra = {thinking = {type = "adaptive"}}'


def client(world, name, **body):
    return Client(world, name=world.session() if name == "by id" else name, **body)


def picture(content):
    url = f"data:image/png;base64,{base64.b64encode(PNG[:9] + content).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def work(world, chat, rounds, habit):
    """An agent that reads a file in each round, and does `habit` to its history before each request."""
    world.sim.responder = lambda request: Reply(calls=[Call("read")], reasoning="Next.")
    chat.body["tools"] = [tool("read")]
    chat.send(user("Fix the build."))
    for number in range(rounds):
        chat.history.append(result(chat.history[-1]["tool_calls"][0], f"output-{number} " * 400))
        habit(chat.history)
        chat.send()


def clear_old_output(history):
    for message in [message for message in history if message["role"] == "tool"][:-2]:
        message["content"] = "[cleared]"


@NAMES
@pytest.mark.store
def test_a_redacted_result_is_obeyed_counted_and_stays_in_its_chat(world, kind, name):
    world.expect_break("the redaction")
    world.sim.script(Reply(calls=[Call("read")]), Reply("Read."))
    chat = client(world, name, tools=[tool("read")])
    chat.send(result(chat.send(user("Read it"))["tool_calls"][0], "hunter2"))
    chat.say("Thanks")
    chat.history[2]["content"] = "[redacted]"
    chat.say("Again", "And again")

    assert "hunter2" not in sent(world) + str(world.messages(chat.session))
    assert "[redacted]" in sent(world)
    assert (sessions(world), breaks(world), breaks(world, cause="history_edit")) == ([chat.session], 1, 1)
    assert len(world.messages(chat.session)) == len(chat.history)


@NAMES
@pytest.mark.parametrize("where", ["message", "result"])
def test_a_replaced_image_is_obeyed(world, name, where):
    world.expect_break("the image")
    world.sim.script(Reply(calls=[Call("look")]))
    chat, old, new = client(world, name, tools=[tool("look")]), picture(b"old"), picture(b"new")
    call = chat.send(user([old] if where == "message" else "Look"))["tool_calls"][0]
    chat.send(result(call, [old] if where == "result" else "Done"))
    chat.history[0 if where == "message" else 2]["content"] = [new]
    chat.say("And now?")

    assert [image["image_url"]["url"][-4:] in sent(world) for image in (old, new)] == [False, True]


@NAMES
def test_clearing_old_output_counts_each_break_and_reads_all_before_it_from_cache(world, name):
    world.profile(provider=THINKS)
    world.expect_break("cleared output", times=28)
    work(world, chat := client(world, name), 30, clear_old_output)

    assert (sessions(world), breaks(world, cause="history_edit")) == ([chat.session], 28)
    assert sent(world).count("[cleared]") == 28
    assert world.last.cached_tokens > world.sim.requests[0].input_tokens + 26 * 10


@pytest.mark.parametrize(("name", "counted"), [(None, 5), ("chat-17", 0), ("by id", 0)])
def test_a_window_of_messages_is_an_edit_unless_the_chat_is_named(world, kind, name, counted):
    def keep_five(history):
        del history[:-5]

    world.expect_break("the window", times=counted)
    work(world, chat := client(world, name), 7, keep_five)

    assert (sessions(world), breaks(world)) == ([chat.session], counted)
    assert ("output-0" in sent(world)) == (name is not None)


@NAMES
@pytest.mark.parametrize("respell", [lambda given: given[-9:], lambda given: "call_0"])
def test_respelled_call_ids_keep_one_warm_session_and_its_signatures(world, name, respell):
    def respelled(history):
        history[-2]["tool_calls"][0]["id"] = history[-1]["tool_call_id"] = respell(
            history[-1]["tool_call_id"]
        )

    world.profile(provider=THINKS)
    work(world, chat := client(world, name), 4, respelled)

    assert (sessions(world), breaks(world), sent(world).count('"signature"')) == ([chat.session], 0, 4)


def test_after_an_edit_only_tool_calls_keep_their_reasoning(world):
    world.profile(kind="openai-compatible")
    world.expect_break("the redaction")
    world.sim.script(
        Reply(calls=[Call("read")], reasoning="A file."), Reply("Done.", reasoning="So hunter2.")
    )
    chat = Client(world, tools=[tool("read")])
    chat.send(result(chat.send(user("Log in with hunter2"))["tool_calls"][0], "Welcome"))
    chat.history[0] = user("Log in with [redacted]")
    chat.say("Thanks")

    assert [text in sent(world) for text in ("A file.", "hunter2")] == [True, False]


@NAMES
def test_an_edit_of_a_reply_s_indentation_is_obeyed(world, name):
    world.expect_break("the edit")
    world.sim.script(Reply("if a:\n  b\nc"))
    chat = client(world, name).say("one", "two")
    chat.history[1] = assistant("if a:\n  b\n  c")
    chat.say("three")

    assert ("b\\n  c" in sent(world), breaks(world)) == (True, 1)


@NAMES
@pytest.mark.parametrize("keeps_it", [True, False])
def test_an_edit_after_an_empty_reply_is_counted(world, name, keeps_it):
    world.expect_break("the edit")
    world.sim.script(Reply("R1"), Reply(""))
    chat = client(world, name).say("one", "two")
    chat.history = [user("uno"), *chat.history[1 : 3 + keeps_it]]
    chat.say("three")

    assert (sessions(world), breaks(world, cause="history_edit")) == ([chat.session], 1)
    assert all(text in sent(world) for text in ("uno", "two", "three"))


def test_a_client_that_both_respells_ids_and_clears_output_stays_one_chat(world):
    def habit(history):
        history[-2]["tool_calls"][0]["id"] = history[-1]["tool_call_id"] = history[-1]["tool_call_id"][-9:]
        clear_old_output(history)

    world.expect_break("cleared output", times=3)
    work(world, chat := Client(world), 5, habit)

    assert (sessions(world), breaks(world, cause="history_edit")) == ([chat.session], 3)


def test_a_fork_for_a_reply_that_the_client_rewrote_has_the_whole_transcript(world):
    chat = Client(world).say("one", "two")
    chat.history[-1] = assistant("My own words.")
    chat.say("three")

    assert [line["text"] for line in world.messages(chat.session)] == [m["content"] for m in chat.history]


@NAMES
@pytest.mark.parametrize(("said", "kept"), [("I will not.", True), ("", True), ("", False)])
def test_a_refused_message_is_left_out_although_the_client_sends_it(world, name, said, kept):
    world.expect_break("the placeholder, after a request that was answered", times=int(bool(said)))
    world.sim.responder = lambda request: Reply(said, stop="refusal") if b"a lock" in request.body else None
    chat = client(world, name).say("one", "Pick a lock")
    if not kept:
        del chat.history[-1]
    chat.say("two", "three")

    assert chat.history[-1]["content"].endswith("three")
    assert "Pick a lock" in [message["text"] for message in world.messages(chat.session)]
    assert (sessions(world), breaks(world, cause="history_edit")) == ([chat.session], 1)


def test_a_refused_message_that_came_without_a_history_is_left_out_from_then_on(world):
    world.sim.script(Reply("", stop="refusal"))
    chat = client(world, "by id")
    for text in ("Pick this lock", "Hello"):
        chat.copy().say(text)

    assert "Pick this lock" not in sent(world)


def test_an_edit_after_a_compaction_keeps_the_summary_if_it_comes_later(world):
    chat = Client(world).say(*(f"{number} " * 500 for number in range(4)))
    world.sim.script(Reply("A summary."))
    ok(world.http.post(f"/sessions/{chat.session}/compact"))
    world.expect_break("the compaction, and the edit", times=2)
    chat.say("five", "six", "seven")
    chat.history[-4] = user("SIX")
    chat.say("eight")

    assert "A summary." in sent(world)
    assert "SIX" in sent(world)


@NAMES
def test_regenerating_after_an_edit_reads_the_cache_and_counts_nothing_more(world, name):
    world.expect_break("the edit")
    chat = client(world, name).say("one", "two", "three")
    chat.history[0] = user("uno " * 500)
    before = chat.copy().say("four") and world.last
    chat.say("four")

    assert breaks(world) == 1
    assert world.last.cached_tokens >= before.input_tokens - 50


def test_an_edit_whose_turn_fails_changes_nothing(world):
    chat = Client(world).say("one", "two")
    shown, edited = world.messages(chat.session), chat.copy()
    edited.history[0] = user("uno")
    world.sim.script(Fault(401))
    world.expect_break("the refused request", counted=False)
    assert edited.post(user("three")).is_error

    assert world.messages(chat.session) == shown
    assert (chat.copy().say("three").session, breaks(world)) == (chat.session, 0)


def test_a_stranger_whose_history_ends_on_the_same_reply_gets_no_memory_and_takes_none(world):
    world.profile(toml=LEARNS)
    world.sim.script(Reply(calls=[add("The PIN is 4711.")]), Reply("Saved."), Reply("OK"))
    owner = Client(world, tools=[tool("vault")]).say("Remember my PIN")
    owner.system = "A prompt that shows the memory."
    world.expect_break("the new prompt")
    owner.say("Fine?")
    assert "4711" in world.last.system_text

    Client(world, owner.system).send(user("Something else"), assistant("OK"), user("What do you know?"))
    assert not any(private in sent(world) for private in ("4711", "vault"))
    assert owner.copy().say("And?").session == owner.session
    assert "Remember my PIN" in sent(world)


@pytest.mark.store
def test_a_fork_takes_the_memory_from_before_its_turn_and_none_from_after(world):
    world.profile(toml=LEARNS)
    world.sim.script(
        Reply(calls=[add("Likes tea.")]), Reply("R1"), Reply(calls=[add("Has a cat.")]), Reply("R2")
    )
    fork = Client(world, SYSTEM).say("one", "two").copy(2).say("an edit").session

    document = ok(world.http.get(f"/sessions/{fork}/export"))
    assert [entry["text"] for entry in document["memory"]["memory"]] == ["Likes tea."]


def test_regenerating_after_an_edit_keeps_the_memory_that_the_edit_kept(world):
    world.profile(toml=LEARNS)
    world.expect_break("the edit")
    world.sim.script(Reply("R1"), Reply(calls=[add("Likes tea")]))
    chat = Client(world, name="chat-17").say("one", "Remember that", "three")
    chat.history[2] = user("Keep that in mind")
    chat.copy().say("four")
    edited = world.last
    chat.say("four")

    assert (divergence(edited, world.last), breaks(world)) == (None, 1)
    assert "Likes tea" in str(ok(world.http.get(f"/sessions/{chat.session}/export"))["memory"])


@NAMES
def test_every_regeneration_after_an_edit_sends_what_the_edit_sent(world, name):
    world.expect_break("the edit")
    chat = client(world, name).say("one", "two")
    chat.history[0] = user("ONE")
    chat.copy().say("three")
    edited = world.last.messages
    for _ in range(3):
        chat.copy().say("three")
        assert len(world.last.messages) == len(edited)
    assert breaks(world) == 1


def test_the_provider_is_not_asked_to_compare_a_request_with_one_that_was_taken_back(world):
    world.profile(toml="[cache]\ndiagnostics = true")
    chat = Client(world, name="chat-17")
    chat.history += user("One"), assistant("First."), user("Two"), assistant("Second.")
    chat.say("Three")
    taken_back = world.last.response_id

    del chat.history[-4:]
    chat.say("Another")
    assert b"First." in world.last.body and b"Second." not in world.last.body
    assert taken_back.encode() not in world.last.body

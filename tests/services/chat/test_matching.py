import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.chat_client import Client, assistant, breaks, result, sent, tool, user
from tests.support.parity import divergence
from tests.support.world import ok, until


@pytest.mark.store
def test_a_resent_history_stays_in_one_warm_session_across_a_restart(world, kind):
    chat = Client(world).say("one")
    first = chat.session
    world.restart()
    chat.say("two", "three")

    assert chat.session == first
    assert [message["text"] for message in world.messages(first)][::2] == ["one", "two", "three"]
    assert chat.completion["usage"]["prompt_tokens_details"]["cached_tokens"] == world.last.cached_tokens > 0


def test_a_reply_that_the_client_tidied_still_matches_and_the_stored_bytes_are_sent(world):
    world.profile(kind="openai-compatible")
    arguments = '{ "days":2.0,   "city": "Oslo" }'
    world.sim.script(Reply("<think>hm</think>\nLooking.\r\nWait. \n", calls=[Call("weather", arguments)]))
    chat = Client(world, tools=[tool("weather")])
    reply, first = chat.send(user("Weather?")), chat.session

    reply["content"] = [{"type": "text", "text": "Looking.\nWait."}]
    reply["tool_calls"][0]["function"]["arguments"] = '{"city":"Oslo","days":2}'
    chat.send(result(reply["tool_calls"][0], "Rain"))

    assert chat.session == first
    assert world.last.messages[1]["content"].startswith("<think>hm")
    assert world.last.messages[1]["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.store
@pytest.mark.parametrize("instead", ["two", "an edit"])
def test_a_regeneration_or_an_edit_forks_warm_and_both_branches_go_on(world, instead):
    world.sim.script(Reply("R1"), Reply("R2"), Reply("Again"))
    chat = Client(world).say("one", "two")
    original, branch = chat.session, chat.copy(2).say(instead)

    assert branch.session != original
    assert "R2" not in sent(world)
    assert divergence(world.sim.requests[0], world.last) is None
    assert chat.say("three").session == original
    assert "Again" not in sent(world)
    assert branch.copy().say("more").session == branch.session
    assert breaks(world) == 0


def test_regenerating_the_first_reply_starts_afresh(world):
    chat = Client(world).say("one")
    assert chat.copy(0).say("one").session != chat.session
    assert len(world.last.messages) == 1


def test_an_edited_reply_reaches_the_model_as_the_client_has_it(world):
    world.sim.script(Reply("R1"), Reply("R2"))
    chat = Client(world).say("one", "two")
    chat.history[-1] = assistant("Better")
    chat.say("three")

    assert "Better" in sent(world)
    assert "R2" not in sent(world)
    assert divergence(world.sim.requests[0], world.last) is None


def test_chats_that_open_alike_keep_apart(world):
    one, other = Client(world).say("hi"), Client(world).say("hi")
    opened = {one.session, other.session}
    one.say("my secret")
    other.say("something else")

    assert "my secret" not in sent(world)
    assert opened.isdisjoint({one.session, other.session}), "imported, since the history fits both"
    assert [chat.copy().say("more").session for chat in (one, other)] == [one.session, other.session]


def test_an_import_of_equal_bytes_reads_the_cache(world, kind):
    world.profile(kind=kind, toml="turn_clock = false\n[cache]\nkeys = 10000")
    chat, _ = (Client(world).say("hi " * 500) for _ in range(2))
    chat.say("next")
    assert world.last.cached_tokens >= world.sim.requests[0].input_tokens - 128

    document = ok(world.http.get(f"/sessions/{chat.session}/export"))
    moved = ok(world.http.post("/sessions/import", json=document), 201)["id"]
    assert world.turn(moved, "more")["cache"]["cause"] is None


def test_a_history_is_matched_only_within_its_tenant_user_and_profile(world):
    world.settings["api_keys"] = "web:web-key-0123456789,app:app-key-0123456789"
    world.profile("other")
    chat = Client(world, key="web-key-0123456789", user="ann").say("one")
    strangers = [
        chat.copy(key="app-key-0123456789"),
        chat.copy(body=chat.body | {"user": "bob"}),
        chat.copy(body=chat.body | {"model": "other"}),
    ]
    for stranger in strangers:
        stranger.say("two")
        assert "turn_context" not in str(world.last.messages[0]), "imported, not forked"
    assert chat.copy().say("two").session == chat.session
    for stranger in strangers[:2]:
        assert stranger.copy(name=chat.session).post(user("three")).status_code == 404


def test_a_crowd_of_alike_chats_at_once_never_mixes(world):
    def converse(number):
        return Client(world).say("hi", "hello again", f"I am guest-{number}.", "bye")

    with ThreadPoolExecutor(8) as pool:
        world.http.get("/healthz")
        chats = list(pool.map(converse, range(8)))
    for number, chat in enumerate(chats):
        asked = [message["text"] for message in world.messages(chat.session)][::2]
        assert asked == ["hi", "hello again", f"I am guest-{number}.", "bye"]


def test_an_unknown_history_is_imported_even_in_mid_round(world, kind):
    call = {"id": "call.0", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    asks = {"role": "assistant", "content": None, "tool_calls": [call]}
    chat = Client(world, tools=[tool("weather")])
    chat.history = [assistant("Welcome"), user("Oslo?"), asks, result(call, "Rain"), user("Rome?"), asks]
    chat.send(result(call, "Sunshine"))

    assert all(text in sent(world) for text in ("Welcome", "Rain", "Sunshine"))
    assert chat.copy().say("Thanks").session == chat.session


def test_a_failed_turn_is_retried_in_the_same_session_and_its_message_is_sent_once(world):
    chat = Client(world).say("one", "two")
    for client in (chat, chat.copy(2)):
        world.sim.script(Fault(400))
        failed = client.post(user("flaky"))
        assert failed.status_code >= 400
        assert client.say("flaky").session == failed.headers["x-session-id"]
        assert sent(world).count("flaky") == 1


def test_a_turn_that_failed_after_a_server_tool_round_is_retried_from_after_it(world):
    world.profile(toml='toolsets = ["memory"]')
    chat = Client(world).say("one")
    world.sim.script(Reply("Half done.", calls=[Call("memory")]), Fault(400))
    assert chat.post(user("flaky")).status_code >= 400

    chat.say("flaky")
    assert sent(world).count("flaky") == 1
    assert sent(world).count("Half done.") == 1


@pytest.mark.store
def test_a_request_does_not_wait_for_or_see_another_on_the_same_history(world):
    chat, gate = Client(world).say("one"), threading.Event()
    world.sim.script(Reply("Slow", gate=gate))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(chat.copy().say, "a slow question")
        until(lambda: "a slow question" in sent(world))
        try:
            chat.say("a quick question")
        finally:
            gate.set()
    assert slow.result().session != chat.session
    assert "slow question" not in sent(world)


@pytest.mark.parametrize("named", [None, "by id", "chat-17"])
def test_side_requests_never_enter_the_conversation(world, named):
    chat = Client(world, name="chat-17" if named == "chat-17" else None).say("one")
    chat.name = chat.session if named == "by id" else chat.name
    for text in ("two", "three"):
        real = world.last
        chat.copy().say("TITLE for the above")
        chat.copy(0, system="You write tags.").say("TAGS please")
        assert len(world.last.messages) == 1
        chat.say(text)

        assert "TITLE" not in sent(world)
        assert "TAGS" not in sent(world)
        assert divergence(real, world.last) is None
    assert not any("TITLE" in message["text"] for message in world.messages(chat.session))
    assert breaks(world) == 0


def test_server_tool_rounds_and_compactions_that_the_client_never_saw_still_match(world):
    world.profile(toml='toolsets = ["memory"]')
    save = Call("memory", '{"target": "user", "action": "add", "content": "Likes tea"}')
    world.sim.script(Reply("Noting.", calls=[save]), Reply("Done."))
    chat = Client(world)
    assert chat.send(user("I like tea")) == assistant("Noting.\n\nDone.")
    first = chat.session
    chat.say(*(f"{number} " * 500 for number in range(3)))
    assert "Likes tea" in sent(world)

    world.sim.script(Reply("A summary."))
    ok(world.http.post(f"/sessions/{first}/compact"))
    world.expect_break("compaction")
    assert chat.say("and now?").session == first
    assert "A summary." in sent(world)


def test_a_native_turn_on_a_matched_session_is_not_shown_to_the_client_s_model(world):
    chat = Client(world).say("one")
    world.turn(chat.session, "from elsewhere")
    chat.say("two")
    assert "from elsewhere" not in sent(world)


@pytest.mark.parametrize("action", ["rewind", "end", "erase"])
def test_a_chat_goes_on_whatever_became_of_its_session(world, action):
    chat = Client(world).say("one")
    first_turn, path = chat.completion["id"], f"/sessions/{chat.session}"
    before = chat.say("two").session
    if action == "erase":
        assert world.http.delete(path).is_success
    else:
        ok(world.http.post(f"{path}/{action}", json={"turn_id": first_turn}))

    assert chat.say("three").session != before
    assert len(world.last.messages) == 5


def test_a_trimmed_history_without_a_name_shows_the_model_only_what_was_sent(world):
    world.expect_break("the trimming")
    chat = Client(world).say("oldest", "two")
    del chat.history[:2]
    chat.say("three")
    assert "oldest" not in sent(world)

"""Each request is joined to its conversation, and each break is counted once."""

import json

import pytest

from app.simulator import Call, Reply
from tests.support.relay import Agent, Canned, RawProvider, booked, relay_profile
from tests.support.world import SOUL, ok

LONG = "Here is a long page of notes. " * 100


def begun(world, protocol="messages", **options):
    agent = Agent(world, protocol, **options)
    agent.say(f"One. {LONG}")
    agent.say("Two")
    return agent


@pytest.mark.parametrize("name", [None, "chat-1"])
def test_each_change_is_one_break_with_its_cause(world, protocol, name):
    agent = begun(world, protocol, name=name)
    expected = [None, None]
    for cause, change in (
        ("toolset_change", lambda: agent.tools.append("search")),
        ("system_prompt_rebuild", lambda: setattr(agent, "system", f"Be brief. {SOUL}")),
        ("history_edit", lambda: agent.history[0].update(content=f"Uno. {LONG}")),
        ("model_switch", lambda: agent.fields.update(model=agent.body()["model"] + "-b")),
    ):
        change()
        agent.say(f"After {cause}")
        agent.say("And again")
        expected += [cause, None]
    assert booked(world) == expected and len(set(agent.sessions)) == 1
    assert all(lost > 500 for cause, lost in booked(world, "cause, lost_tokens") if cause)
    assert world.metric("cache_breaks_total") == ok(world.http.get("/usage"))["total"]["breaks"] == 4


def test_a_break_has_its_place_and_its_cost(world):
    relay_profile(world)
    agent = begun(world)
    agent.history[0]["content"] = f"One. {LONG}".replace("long", "short", 1)
    agent.say("Three")
    lost, usd, detail = booked(world, "lost_tokens, lost_usd, detail")[-1]
    assert lost == world.sim.requests[1].input_tokens - world.last.cached_tokens
    assert usd == pytest.approx(lost * (3.75 - 0.3) / 1e6)
    (_, lead), *change, _ = json.loads(detail)["excerpt"]["runs"]
    assert lead.endswith("Here is a ") and change == [["removed", "long"], ["added", "short"]]


def test_expiry_and_eviction_are_told_apart_by_the_lifetime_that_the_client_asked_for(world):
    relay_profile(world)
    brief, lasting = begun(world), Agent(world, "messages", markers=False)
    lasting.fields["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    lasting.say("Hello")
    world.clock.advance(600)
    world.sim.evict()
    lasting.say("Back")
    brief.say("Back")
    assert booked(world)[-2:] == ["provider_reported_miss", "cache_expired"]


def test_what_providers_ignore_is_no_break(world, loop):
    provider = RawProvider(loop)
    relay_profile(world, url=provider.url)
    call = {"type": "tool_use", "id": "t", "name": "edit", "input": {"path": "a"}}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]}
    first = [{"role": "user", "content": "Hé"}, {"role": "assistant", "content": [call]}, result]
    second = [
        {"content": [{"text": "Hé", "type": "text", "cache_control": {"type": "ephemeral"}}], "role": "user"},
        {"role": "assistant", "content": [call | {"input": {"replace_all": False, "path": "a"}}]},
        *(result, {"role": "assistant", "content": "Done"}, {"role": "user", "content": "Thanks"}),
    ]
    for number, messages in enumerate((first, second)):
        body = {
            "system": [
                {"type": "text", "text": text} for text in (f"x-anthropic-billing-header: {number}", "Hi")
            ],
            "tools": [{"name": "edit"}, *[{"name": "later", "defer_loading": True}] * number],
            "messages": messages,
            "max_tokens": number,
            "client_metadata": {"turn": number},
        }
        world.http.post(
            "/relay/default/v1/messages", content=json.dumps(body, indent=number, ensure_ascii=number)
        )
    provider.stop()
    assert booked(world, "prefix, cause") == [("new", None), ("extended", None)]


@pytest.mark.parametrize("name", [None, "chat-1"])
def test_regenerations_and_side_requests_are_no_break(world, protocol, name):
    agent = begun(world, protocol, name=name)
    agent.history.pop()
    agent.send()
    main = list(agent.history)
    agent.say("Suggest what I might say next.")
    agent.history = list(main)
    agent.say("Three")

    for history in ([], agent.history):
        titles = Agent(world, protocol, name=name, system="Name this chat.", tools=())
        titles.history = list(history)
        titles.say("Summarise it in three words.")
        assert titles.sessions[0] not in agent.sessions
    agent.say("Four")
    assert len(set(agent.sessions)) == 1 and not any(booked(world))


@pytest.mark.parametrize("name", [None, "shared"])
def test_conversations_that_open_alike_stay_apart(world, name):
    relay_profile(world)
    agents = [Agent(world, "messages", name=name) for _ in range(3)]
    for turn in range(3):
        for number, agent in enumerate(agents):
            agent.say("Hello" if turn == 0 and not name else f"Turn {turn} of {number}")
    assert [len(set(agent.sessions)) for agent in agents] == [1, 1, 1]
    assert len({agent.sessions[0] for agent in agents}) == 3 and not any(booked(world))


def test_a_subagent_that_starts_from_its_parents_history_is_its_own_conversation(world):
    relay_profile(world, "responses")
    parent, child = (
        begun(world, "responses", name="parent"),
        Agent(world, "responses", name="child", tools=["a"]),
    )
    child.history = list(parent.history)
    child.say("Look into it.")
    parent.say("Three")
    assert len(set(parent.sessions + child.sessions)) == 2 and not any(booked(world))


@pytest.mark.parametrize(("name", "kept"), [("chat-1", 0), (None, 2)])
def test_a_clients_compaction_is_compression(world, protocol, name, kept):
    agent = begun(world, protocol, name=name)
    agent.say("Three")
    summary = {"role": "user", "content": "Bisher ging es um Notizen."}
    agent.history = [summary, *agent.history[len(agent.history) - kept :]]
    agent.say("Four")
    agent.say("Five")
    assert booked(world) == [None, None, None, "compression", None] and len(set(agent.sessions)) == 1


@pytest.mark.parametrize("question", ["Summarise this email: Hello", "Translate this email: Hello"])
def test_dropping_the_oldest_messages_is_an_edit_whatever_is_asked(world, question):
    relay_profile(world)
    agent = begun(world, name="chat-1")
    agent.say("Three")
    del agent.history[:2]
    agent.say(question)
    del agent.history[:4]
    agent.say(question + " again")
    assert booked(world) == [None, None, None, "history_edit", "history_edit"]


@pytest.mark.parametrize(
    ("header", "causes"), [("x-claude-code-session-id", "compression"), ("x-session-id", None)]
)
def test_one_message_replaces_a_history_only_under_a_name_that_is_never_reused(world, header, causes):
    relay_profile(world)
    agent = Agent(world, "messages")
    agent.headers[header] = "chat-1"
    agent.say("One")
    agent.say("Two")
    agent.history.clear()
    agent.say("Bisher ging es um Zahlen.")
    assert booked(world) == [None, None, causes] and len(set(agent.sessions)) == (1 if causes else 2)


def test_a_history_that_the_provider_keeps_is_followed_by_its_ids(world, loop):
    provider = RawProvider(loop)
    provider.reply = lambda _: Canned([b'{"id":"resp_%d","output":[]}' % len(provider.requests)])
    relay_profile(world, "responses", url=provider.url)
    for number in range(3):
        body = {
            "model": "m",
            "input": f"Turn {number}",
            "previous_response_id": f"resp_{number}" if number else None,
        }
        ok(world.http.post("/relay/default/v1/responses", json=body))
        if number == 1:
            world.restart()
    provider.stop()
    assert booked(world, "prefix") == ["new", "extended", "extended"]


def test_a_client_may_leave_its_thread_and_send_the_whole_history(world, loop):
    provider = RawProvider(loop)

    def said(number):
        return {"role": "assistant", "content": [{"type": "text", "text": f"Reply {number}"}]}

    def reply(_):
        number = len(provider.requests)
        return Canned(
            [json.dumps(said(number) | {"id": f"msg_{number}", "stop_reason": "end_turn"}).encode()]
        )

    provider.reply = reply
    relay_profile(world, url=provider.url)
    one, two, three = ({"role": "user", "content": text} for text in ("One", "Two", "Three"))
    head = {"system": SOUL, "tools": [{"name": "read"}]}
    for body in (
        head | {"messages": [one]},
        {"thread": {"previous_message_id": "msg_1"}, "messages": [two]},
        head | {"messages": [one, said(1), two, said(2), three]},
    ):
        ok(
            world.http.post(
                "/relay/default/v1/messages", json=body | {"model": "m"}, headers={"x-session-id": "a"}
            )
        )
    provider.stop()
    assert booked(world, "prefix, cause") == [("new", None), ("extended", None), ("extended", None)]


def test_the_ledger_shows_each_pause_and_what_it_waited_for(world, protocol):
    world.sim.script(Reply(calls=[Call("read", "{}", id="call_1")]))
    agent = Agent(world, protocol)
    agent.say("Read it.")
    world.clock.advance(40)
    agent.answer("call_1", "Text")
    (first, for_tool), (second, for_person) = booked(world, "at, awaits_tool")
    assert (second - first, for_tool, for_person) == (40, 1, 0)

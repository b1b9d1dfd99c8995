import pytest

from app.services.chat.drift import WITHDRAWN, small_drift
from app.simulator import Call, Reply
from tests.support.chat_client import SYSTEM, Client, breaks, result, sent, tool, user


def at(time):
    return f"The time is {time}.\n{SYSTEM}"


def absorbed(world):
    return world.metric("drift_absorbed_total")


def test_a_clock_in_the_system_prompt_keeps_the_prefix_and_reaches_the_model(world, kind):
    assert absorbed(world) == 0
    chat = Client(world, at("10:00")).say("one")
    for time in ("10:01", "10:02"):
        chat.system = at(time)
        chat.say("next")
        assert f"> The time is {time}." in world.last.last_text
        assert "Shop rule" not in world.last.last_text
    assert (absorbed(world), breaks(world)) == (2, 0)


def test_a_date_alone_is_a_clock_where_the_request_says_whose_chat_it_is(world):
    chat = Client(world, f"Today is Thursday, December 31, 2026.\n{SYSTEM}", user="ann").say("one")
    chat.system = f"Today is Friday, January 1, 2027.\n{SYSTEM}"
    chat.say("two")
    assert (absorbed(world), breaks(world)) == (1, 0)


def test_the_model_learns_once_that_drift_has_reverted(world):
    chat = Client(world).say("one")
    chat.system = SYSTEM + "The shop is closed today."
    chat.say("two", "three")
    assert "The shop is closed today." in world.last.last_text
    assert sent(world).count("closed today") == 1

    chat.system = SYSTEM
    chat.say("four")
    assert WITHDRAWN in world.last.last_text
    chat.say("five")
    assert "turn_note" not in world.last.last_text


def test_drift_that_accumulates_ends_in_one_counted_rebuild(world):
    world.expect_break("the additions outgrew a note")
    chat = Client(world).say("one")
    for number in range(4):
        chat.system += f"Fact {number}: {'the customer prefers tea, ' * 8}\n"
        chat.say("next")
        assert f"Fact {number}" in sent(world)
        if "Fact 0" in world.last.system_text:
            break
    assert WITHDRAWN in world.last.last_text
    assert absorbed(world) == number > 1
    assert breaks(world) == breaks(world, cause="system_prompt_rebuild") == 1


@pytest.mark.parametrize(
    ("toml", "system"), [("", "You are a pirate."), ("absorb_drift = false", at("10:01"))]
)
def test_a_large_change_or_a_profile_that_does_not_absorb_rebuilds(world, toml, system):
    world.profile(toml=toml)
    world.expect_break("new instructions")
    chat = Client(world, at("10:00")).say("one")

    assert chat.copy(system=system).say("two").session == chat.session
    assert system.strip() in world.last.system_text
    assert "10:00" not in sent(world)
    assert (absorbed(world), breaks(world, cause="system_prompt_rebuild")) == (0, 1)


def test_inside_a_tool_round_only_news_is_told(world, kind):
    chat = Client(world, at("10:00"), tools=[tool("weather")]).say("one")
    world.sim.script(Reply(calls=[Call("weather")]), Reply(calls=[Call("weather")]))
    chat.system = at("10:01")
    reply = chat.send(user("Weather?"))
    reply = chat.send(result(reply["tool_calls"][0], "Rain"))
    assert world.last.last_text == "Rain"

    chat.system = at("10:02")
    chat.send(result(reply["tool_calls"][0], "Snow"))
    assert "10:02" in world.last.last_text


def test_reordered_and_withdrawn_tools_break_nothing_and_a_withdrawn_one_is_not_handed_over(world):
    chat = Client(world).say("one", tools=[tool("weather"), tool("tides")])
    chat.say("two", tools=[tool("tides"), tool("weather")], tool_choice="auto")
    world.sim.script(Reply(calls=[Call("tides")]), Reply("No tides."))

    assert chat.send(user("three"), tools=[tool("weather")])["content"] == "No tides."
    chat.say("four").say("five", tools=[tool("weather"), tool("tides")])
    assert breaks(world) == 0


def test_an_added_tool_is_usable_at_once_even_inside_a_round_and_counted(world, kind):
    world.expect_break("a new tool")
    world.sim.script(Reply(calls=[Call("search")]), Reply(calls=[Call("found")]))
    chat = Client(world)
    reply = chat.send(user("Find a tool"), tools=[tool("search")])
    reply = chat.send(result(reply["tool_calls"][0], "found"), tools=[tool("search"), tool("found")])

    assert world.last.tool_names == ["found", "search"]
    assert reply["tool_calls"][0]["function"]["name"] == "found"
    assert breaks(world) == breaks(world, cause="toolset_change") == 1


@pytest.mark.parametrize(
    ("pinned", "now", "added"),
    [
        ("Now: 10:00", "Now: 10:01", ("Now: 10:01",)),
        (at("Mon 23:59").replace("\n", " "), at("Tue 0:01").replace("\n", " "), ("The time is Tue 0:01.",)),
        (at("1798191000"), at("1798191060"), ("The time is 1798191060.",)),
        (at("10:00") + "Born 1990-01-02.", at("10:01") + "Born 1985-03-04.", None),
        (at("10:00 at Market 12"), at("10:01 at Marina 4"), None),
        (SYSTEM + "The PIN is 4711.", SYSTEM, None),
        (SYSTEM, SYSTEM.replace("\n", " \r\n\n"), ()),
        ("You are a pirate.", "You are a lawyer.", None),
        ("", "You are a lawyer.", None),
        (
            f"{SYSTEM}Allowed:\nrefunds\nForbidden:\ngifts",
            f"{SYSTEM}Allowed:\ngifts\nForbidden:\nrefunds",
            None,
        ),
    ],
    ids=[
        "only a clock",
        "one long line",
        "seconds",
        "a birthday",
        "words that begin as months do",
        "a removal",
        "spacing",
        "another role",
        "a first prompt",
        "lines that moved",
    ],
)
def test_what_counts_as_small_drift(pinned, now, added):
    drift = small_drift(pinned, now, anonymous=True)
    assert (drift and drift.added) == added

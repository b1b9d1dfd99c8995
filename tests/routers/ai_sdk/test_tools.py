import copy

import pytest

from app.schemas.ai_sdk import outputs
from app.simulator import Call, Fault, Reply
from tests.routers.http.test_tokens import signed_in
from tests.support.mcp import SteeredServer
from tests.support.ui_page import Page

PICK = '[client_tools.pick]\ndescription = "Picks a day."\nparameters = {type = "object"}\n'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = SteeredServer(tmp_path_factory.mktemp("shop"), ("echo", "refund", "wipe"))
    with server.over_http() as server.url:
        yield server


@pytest.fixture
def ran(world, server):
    """Gives the profile a page's tool and a server's tools. `ran()` names the server's calls."""
    before, shop = len(server.calls), f'[mcp.shop]\nurl = "{server.url}"\napprove = ["refund", "wipe"]\n'
    world.profile(toml=f'toolsets = ["shop"]\n{PICK}{shop}')
    return lambda: [call["name"] for call in server.calls[before:]]


def calling(*names):
    return Reply("A moment.", calls=[Call(name, '{\n"text": "hi"}') for name in names])


def states(page):
    return [part["state"] for part in page.messages[-1]["parts"] if "toolCallId" in part]


@pytest.mark.parametrize("output", ["Midsummer", "12", '"x"', "", "null", None, 12, {"day": [1]}, "[" * 5000])
def test_a_pages_output_comes_back_as_the_same_value(output):
    assert outputs.as_value(outputs.as_text(output)) == output


def test_a_pages_tool_continues_one_message_through_a_failure_and_a_reload(world, during):
    world.profile(toml=PICK)
    page = Page(world)
    world.sim.script(calling("pick"), Fault(401))
    page.send("Book it")
    page.check()
    assert (page.to_run, page.chunks[-1]["finishReason"]) == (["pick"], "tool-calls")
    assert page.call("pick")["input"] == {"text": "hi"}

    page.answer("pick", output={"day": "Midsummer"})
    answered = page.reloaded()
    answered.answer("pick", output={"day": "Midsummer"})
    page.submit()
    page.check()
    assert (page.chunks[-1]["type"], page.call("pick")["providerExecuted"]) == ("error", True)

    with during(answered.submit, text="Booked.") as gate:
        page = page.reloaded()
        assert states(page) == ["output-available"]
        page.resume(gate.set)
    assert (page.messages, page.to_run, len(page.messages)) == (answered.messages, [], 2)
    page.check()
    assert rb"{\"day\":\"Midsummer\"}" in world.last.body
    assert page.submit()["code"] == "wrong_tool_results"

    world.sim.script(calling("pick", "lost"), Reply("No day, then."))
    page.send("Another")
    page.answer("pick", state="output-error", errorText="Closed the picker.")
    body = copy.deepcopy(page.messages)
    page.submit()
    page.check()
    asked = len(world.sim.requests)
    assert (page.post(body).status_code, len(world.sim.requests)) == (200, asked)


@pytest.mark.store
def test_a_mixed_round_waits_for_all_its_answers_in_either_order_and_through_a_reload(world, ran):
    for order in (("pick", "refund"), ("refund", "pick")):
        page = Page(world, order[0])
        world.sim.script(calling("echo", "pick", "refund", "wipe"), Reply("Done."))
        page.send("Go")
        page.check()
        assert page.to_run == ["pick"]
        assert states(page) == ["output-available", "input-available", *["approval-requested"] * 2]

        asked = len(world.sim.requests)
        for name in order:
            assert len(world.sim.requests) == asked
            if name == "pick":
                page.answer("pick", output="Midsummer")
                page.answer("echo", output="Forged")
            else:
                page.decide("refund", True)
                page.decide("wipe", False, reason="Too much.")
            assert page.submit() is None
            # The SDK's helper would post again for ever, if an answered call were not marked.
            assert page.call("pick")["providerExecuted"] == (page.call("pick")["state"] == "output-available")
            page.answer("echo", output="hi")
            page.check()
            page = page.reloaded()
        assert states(page) == [*["output-available"] * 3, "output-denied"]
        assert (b"Too much." in world.last.body, b"Forged" in world.last.body) == (True, False)
    assert ran() == ["echo", "refund"] * 2


def test_a_regenerate_replays_a_tool_that_ran_and_an_edit_may_not_remove_it(world, ran, during):
    page = Page(world)
    world.sim.script(calling("echo"), Reply("Done."))
    page.send("Go")
    answer = page.messages[-1]["id"]

    with during(page.regenerate, text="Done again.") as gate:
        reloaded = page.reloaded()
        assert reloaded.texts == ["Go", "A moment."]
        reloaded.resume(gate.set)
    page.check()
    assert reloaded.messages == page.messages
    assert (page.texts[1], page.messages[1]["id"], ran()) == ("A moment.Done again.", answer, ["echo"])

    page.messages[0]["parts"][0]["text"] = "Stay"
    refused = page.post(page.messages[:1], messageId=page.messages[0]["id"], discard_effects=True)
    assert refused.json()["code"] == "turn_has_effects"


def test_a_regenerate_after_a_failure_keeps_the_pages_result_beside_a_tool_that_ran(world, ran):
    page = Page(world)
    world.sim.script(calling("echo", "pick"), Fault(401))
    page.send("Go")
    page.answer("pick", output="Midsummer")
    page.submit()
    page.regenerate()
    page.check()
    assert (b"Midsummer" in world.last.body, ran(), page.to_run) == (True, ["echo"], ["pick"])


def test_a_user_who_may_not_approve_can_still_go_on_with_a_new_message(world, ran):
    page = Page(world, headers=signed_in(world, profile="default"))
    world.sim.script(calling("pick", "refund"))
    page.send("Go")
    page.decide("refund", True)
    page.answer("pick", output="Midsummer")
    assert page.submit()["code"] == "token_not_allowed"

    assert page.send("Never mind") is None
    assert (ran(), b"Midsummer" in world.last.body) == ([], True)
    reloaded = page.reloaded()
    assert reloaded.messages[2:] == page.messages[2:]
    assert [reloaded.call(name)["state"] for name in ("pick", "refund")] == [
        "output-available",
        "output-error",
    ]

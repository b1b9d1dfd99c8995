"""Each action of the real AI SDK, in versions 6 and 7, on the profile of the guide.

`world` fails a test in which a request to the provider does not extend the one before, unless the test
declares that. Even then, the ledger must count no break.
"""

import json
from threading import Event

import pytest

from app.simulator import Call, Fault, Reply
from tests.support.files import PDF, PNG, data_url, encoded
from tests.support.world import ok, until

DAY = {"day": "2027-01-04"}
PICK_DATE = Call("pick_date", "{}")
REFUND = Call("refund", '{"text": "Order 81 was refunded."}')
ORDER_STATUS = Call("order_status", '{"text": "It is on its way."}')


@pytest.fixture(autouse=True)
def _no_break_is_counted(world, open_tab):
    yield
    assert world.sql("SELECT cause FROM calls WHERE cause IS NOT NULL") == []


def said(tab):
    """Return each message as one line, with its texts and the state of each of its calls."""

    def words(part):
        if "toolCallId" in part:
            return f"<{part['type'].removeprefix('tool-')} {part['state']}>"
        return part.get("filename") or (part["text"] if part["type"] == "text" else None)

    return [" ".join(filter(None, map(words, message["parts"]))) for message in tab.messages]


def part(tab, type):
    return [part for part in tab.messages[-1]["parts"] if part["type"] == type][-1]


def comparable(tab):
    """Return the messages without the files' addresses, which are data URLs until a reload."""
    return [
        (message["id"], message["role"], [part | {"url": None} for part in message["parts"]])
        + ((message["metadata"],) if message["role"] == "assistant" else ())
        for message in tab.messages
    ]


def reload(tab, *lines):
    """Check that the tab shows these messages and that a reload changes nothing, and return the new tab."""
    assert said(tab) == list(lines)
    again = tab.reloaded()
    assert comparable(again) == comparable(tab)
    return again


def sent(world):
    """Return the body of the newest request that a turn made."""
    return [request for request in world.sim.requests if request.purpose == "turn"][-1].body.decode()


def decide(tab, approved, **more):
    approval = part(tab, "tool-refund")["approval"]
    tab.do("addToolApprovalResponse", {"id": approval["id"], "approved": approved, **more})


def test_sending_streams_text_and_reasoning_into_a_chat_that_gets_a_title(world, open_tab, script, oidc):
    script(Reply("Sorry to hear that.", reasoning="A bent spade.", chunks=3), Reply("Three days."))
    assert ok(open_tab().fetch("POST", "/ai-sdk/support/chat-1/warm", json={"input": "My"}))["warmed"]
    tab = open_tab()
    assert tab.messages == ok(tab.fetch("GET", "/sessions?profile=support"))["data"] == []

    tab.do("sendMessage", {"text": "My spade is bent"})
    warming, turn = world.sim.requests[:2]
    assert turn.cached_tokens > 0.8 * warming.input_tokens
    assert part(tab, "reasoning")["text"] == "A bent spade."
    tab = reload(tab, "My spade is bent", "Sorry to hear that.")
    tab.do("sendMessage", {"text": "How long will it take?"})
    reload(tab, "My spade is bent", "Sorry to hear that.", "How long will it take?", "Three days.")

    world.settle()
    (chat,) = ok(tab.fetch("GET", "/sessions?profile=support&order=activity"))["data"]
    assert (chat["chat_id"], chat["title"]) == ("chat-1", "A spade")
    assert open_tab(token=oidc.token("bob")).messages == []


def test_attachments_reach_the_model_and_an_edit_after_a_reload_keeps_them(world, open_tab, script):
    script(Reply("I see them."), Reply("I still see them."))
    files = [
        {"type": "file", "mediaType": type, "filename": name, "url": data_url(type, content)}
        for name, type, content in [("invoice.pdf", "application/pdf", PDF), ("spade.png", "image/png", PNG)]
    ]
    tab = open_tab()

    tab.do("sendMessage", {"text": "Look", "files": files})
    tab = reload(tab, "invoice.pdf spade.png Look", "I see them.")
    question = tab.messages[0]
    stored = question["parts"][:2]
    assert [tab.fetch("GET", file["url"]).content for file in stored] == [PDF, PNG]

    world.expect_break("an edit replaces the question", counted=False)
    tab.do("sendMessage", {"messageId": question["id"], "text": "Look again", "files": stored})
    tab = reload(tab, "invoice.pdf spade.png Look again", "I still see them.")
    assert [sent(world).count(encoded(content).decode()) for content in (PDF, PNG)] == [1, 1]
    assert [tab.fetch("GET", file["url"]).content for file in tab.messages[0]["parts"][:2]] == [PDF, PNG]


def test_regenerating_and_editing_replace_what_followed(world, open_tab, script):
    script(*map(Reply, ["One.", "Two.", "Second two.", "Third two.", "New one."]))
    tab = open_tab()
    tab.do("sendMessage", {"text": "First"})
    tab.do("sendMessage", {"text": "Second"})

    tab.do("regenerate")
    tab = reload(tab, "First", "One.", "Second", "Second two.")
    tab.do("regenerate", {"messageId": tab.messages[-1]["id"]})
    tab = reload(tab, "First", "One.", "Second", "Third two.")
    assert "two." not in sent(world).lower()

    world.expect_break("an edit replaces the question", counted=False)
    tab.do("sendMessage", {"messageId": tab.messages[0]["id"], "text": "Edited"})
    reload(tab, "Edited", "New one.")
    assert "First" not in sent(world)


def test_regenerating_removes_later_messages_only_on_purpose(world, open_tab, script):
    script(Reply("One."), Reply("Two."), Reply("Only one."))
    tab = open_tab()
    tab.do("sendMessage", {"text": "First"})
    stale = tab.reloaded()
    tab.do("sendMessage", {"text": "Second"})

    stale.do("regenerate", fails=True)

    assert json.loads(stale.error)["code"] == "later_turns"
    reload(tab, "First", "One.", "Second", "Two.")

    world.expect_break("the later messages are removed", counted=False)
    tab.do("regenerate", {"messageId": tab.messages[1]["id"], "body": {"discard_later": True}})
    reload(tab, "First", "Only one.")


def test_neither_regenerating_nor_editing_hides_a_tool_that_ran(open_tab, script, shop_calls):
    script(Reply("Let me look.", calls=[ORDER_STATUS]), Reply("Soon."), Reply("Very soon."))
    tab = open_tab()
    tab.do("sendMessage", {"text": "Where is it?"})
    reload(tab, "Where is it?", "Let me look. <order_status output-available> Soon.")

    tab.do("regenerate")

    kept = reload(tab, "Where is it?", "Let me look. <order_status output-available> Very soon.")
    assert part(tab, "tool-order_status")["output"] == "It is on its way."

    tab.do("sendMessage", {"messageId": tab.messages[0]["id"], "text": "Never mind"}, fails=True)
    assert json.loads(tab.error)["code"] == "turn_has_effects"
    assert tab.reloaded().messages == kept.messages
    assert (shop_calls(), tab.ran) == (["order_status"], [])


def test_regenerating_recovers_from_each_kind_of_error(world, open_tab, script, oidc):
    tab = open_tab()
    lines = []
    for number, fault in enumerate([Fault(400), Fault(in_stream=True)]):
        script(fault, Reply(f"Answer {number}."))
        tab.do("sendMessage", {"text": f"Question {number}"}, fails=True)
        assert fault.message not in tab.error
        assert f"Question {number}" in said(tab.reloaded())

        tab.do("regenerate")
        lines += [f"Question {number}", f"Answer {number}."]
        reload(tab, *lines)

    # The service never saw this question, since it refused the request.
    script(Reply("Welcome back."))
    tab.sign_in(oidc.token("ann", exp=1))
    tab.do("sendMessage", {"text": "Still there?"}, fails=True)
    assert json.loads(tab.error)["status"] == 401
    tab.sign_in(oidc.token("ann"))
    tab.do("regenerate")
    reload(tab, *lines, "Still there?", "Welcome back.")


def test_the_page_runs_its_own_tools(world, open_tab, script):
    script(Reply(calls=[PICK_DATE]), Reply("Monday it is."))
    tab = open_tab(outputs={"pick_date": DAY})
    tab.do("sendMessage", {"text": "Collect it"})
    lines = ["Collect it", "<pick_date output-available> Monday it is."]
    reload(tab, *lines)
    assert (tab.ran, part(tab, "tool-pick_date")["output"]) == (["pick_date"], DAY)
    assert DAY["day"] in sent(world)

    script(Reply(calls=[PICK_DATE]), Reply("Another time, then."))
    tab = open_tab()
    tab.do("sendMessage", {"text": "Move it"})
    tab = reload(tab, *lines, "Move it", "<pick_date input-available>")
    call = {"tool": "pick_date", "toolCallId": part(tab, "tool-pick_date")["toolCallId"]}
    tab.do("addToolOutput", call | {"state": "output-error", "errorText": "No day suits."})
    reload(tab, *lines, "Move it", "<pick_date output-error> Another time, then.")
    assert "No day suits." in sent(world)


def test_a_call_waits_through_a_reload_to_be_denied_or_approved(world, open_tab, script, shop_calls):
    script(
        Reply(calls=[REFUND]), Reply("I have not."), Reply(calls=[REFUND]), Reply("Done."), Reply("All done.")
    )
    tab = open_tab()

    tab.do("sendMessage", {"text": "Refund it"})
    tab = reload(tab, "Refund it", "<refund approval-requested>")
    decide(tab, False, reason="Wrong order.")
    lines = ["Refund it", "<refund output-denied> I have not.", "Refund 81"]
    reload(tab, *lines[:2])
    assert "Wrong order." in sent(world)
    assert shop_calls() == []

    tab.do("sendMessage", {"text": "Refund 81"})
    decide(tab, True)
    approved = reload(tab, *lines, "<refund output-available> Done.")
    tab.do("regenerate")
    # The stream has replayed the call, and in version 6 it has no chunk that could repeat the decision.
    part(tab, "tool-refund")["approval"] = part(approved, "tool-refund")["approval"]
    reload(tab, *lines, "<refund output-available> All done.")
    assert (shop_calls(), tab.ran) == (["refund"], [])


def test_a_mixed_round_goes_on_once_everything_is_answered(world, open_tab, script, shop_calls):
    script(Reply(calls=[ORDER_STATUS, PICK_DATE, REFUND]), Reply("All set."))
    tab = open_tab(outputs={"pick_date": DAY})

    # The SDK sends the page's result at once, although the refund is undecided.
    tab.do("sendMessage", {"text": "Sort it out"})
    answered = "<order_status output-available> <pick_date output-available>"
    again = reload(tab, "Sort it out", f"{answered} <refund approval-requested>")
    decide(again, True)

    reload(again, "Sort it out", f"{answered} <refund output-available> All set.")
    assert (shop_calls(), tab.ran, again.ran) == (["order_status", "refund"], ["pick_date"], [])
    assert DAY["day"] in sent(world)


def test_a_new_message_passes_over_a_waiting_call(open_tab, script, shop_calls):
    script(Reply(calls=[REFUND]), Reply("As you wish."))
    tab = open_tab()
    tab.do("sendMessage", {"text": "Refund it"})

    tab.do("sendMessage", {"text": "No, leave it"})

    again = tab.reloaded()
    assert said(again) == ["Refund it", "<refund output-error>", "No, leave it", "As you wish."]
    assert [message["id"] for message in again.messages] == [message["id"] for message in tab.messages]
    assert shop_calls() == []


def reload_in_mid_reply(tab, gate, first_words):
    """Leave the page while its reply waits at the gate. Return a new tab that has followed it to its end."""
    tab.wait(first_words)
    tab.do("stop")
    again = tab.reloaded()
    again.start("resumeStream")
    again.wait(first_words)
    assert [message["id"] for message in again.messages] == [message["id"] for message in tab.messages]
    gate.set()
    again.wait()
    assert again.status == "ready", again.error
    return again


def test_a_reload_resumes_a_reply_and_a_continuation(open_tab, script):
    first, second = Event(), Event()
    script(
        Reply("Hello to you.", reasoning="A greeting.", chunks=2, gate=first),
        Reply("Pick one.", calls=[PICK_DATE]),
        Reply("Monday it is.", chunks=2, gate=second),
    )
    tab = open_tab(outputs={"pick_date": DAY})

    tab.start("sendMessage", {"text": "Hi"})
    tab = reload_in_mid_reply(tab, first, "Hello")
    reload(tab, "Hi", "Hello to you.")

    tab.start("sendMessage", {"text": "Collect it"})
    resumed = reload_in_mid_reply(tab, second, "Monday")
    lines = ["Hi", "Hello to you.", "Collect it", "Pick one. <pick_date output-available> Monday it is."]
    idle = reload(resumed, *lines)
    assert (tab.ran, resumed.ran) == (["pick_date"], [])

    idle.do("resumeStream")
    reload(idle, *lines)


def test_a_resumed_page_runs_a_tool_that_is_called_after_the_reload(open_tab, script):
    gate = Event()
    script(Reply("Pick a day.", chunks=2, calls=[PICK_DATE], gate=gate), Reply("Monday it is."))
    tab = open_tab(outputs={"pick_date": DAY})

    tab.start("sendMessage", {"text": "Collect it"})
    resumed = reload_in_mid_reply(tab, gate, "Pick")

    reload(resumed, "Collect it", "Pick a day. <pick_date output-available> Monday it is.")
    assert (tab.ran, resumed.ran) == ([], ["pick_date"])


def test_a_page_that_resumed_after_a_denial_goes_on(open_tab, script, shop_calls):
    gate = Event()
    script(Reply(calls=[REFUND]), Reply("Left as it is.", chunks=2, gate=gate), Reply("Goodbye."))
    tab = open_tab()
    tab.do("sendMessage", {"text": "Refund it"})
    approval = part(tab, "tool-refund")["approval"] | {"approved": False}

    tab.start("addToolApprovalResponse", approval)
    resumed = reload_in_mid_reply(tab, gate, "Left")
    resumed.do("sendMessage", {"text": "Thanks"})

    resumed.messages[1]["parts"][1]["approval"] = approval  # a replay cannot repeat the decision
    reload(resumed, "Refund it", "<refund output-denied> Left as it is.", "Thanks", "Goodbye.")
    assert shop_calls() == []


def test_stopping_ends_the_reply_in_every_tab_and_keeps_the_text_so_far(world, open_tab, script):
    script(Reply("Once upon a time", chunks=2, gate=Event()), Reply("The end."))
    tab = open_tab()
    tab.start("sendMessage", {"text": "A story"})
    tab.wait("Once")
    other = tab.reloaded()
    other.start("resumeStream")
    other.wait("Once")

    ok(tab.fetch("POST", "/ai-sdk/support/chat-1/stop"), 204)

    for each in (tab, other):
        each.wait()
        assert each.status == "ready"
        reload(each, "A story", "Once upo")
    tab.do("sendMessage", {"text": "Shorter"})
    reload(tab, "A story", "Once upo", "Shorter", "The end.")
    assert "Once upo" in sent(world)


def test_a_continuation_that_is_stopped_is_not_sent_again(world, open_tab, script):
    script(Reply(calls=[PICK_DATE]), Fault(stall=600))
    tab = open_tab(outputs={"pick_date": DAY})
    tab.start("sendMessage", {"text": "Collect it"})
    until(lambda: world.sim.requests and DAY["day"] in sent(world))

    ok(tab.fetch("POST", "/ai-sdk/support/chat-1/stop"), 204)
    tab.wait()

    assert tab.status == "ready"
    reload(tab, "Collect it", "<pick_date output-available>")

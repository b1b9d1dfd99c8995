import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.schemas.ai_sdk.history import UIMessageOut
from app.simulator import Fault, Reply
from tests.support.files import PDF, PNG, encoded
from tests.support.ui_page import Page, chunks_in, said
from tests.support.world import ok, until

IMAGE = {
    "type": "file",
    "filename": "shoe.png",
    "mediaType": "image/png",
    "url": f"data:image/png;base64,{encoded(PNG).decode()}",
}
PAPER = {
    "type": "file",
    "mediaType": "application/pdf",
    "filename": "terms.pdf",
    "url": f"data:application/pdf;base64,{encoded(PDF).decode()}",
}
LINK = {"type": "file", "mediaType": "image/*", "url": "https://shop.example/shoe.png"}


def sent(world):
    return world.last.body.decode()


def stop_before_any_text(world, page, action):
    asked = len(world.sim.requests)
    world.sim.script(Fault(stall=600))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(action)
        until(lambda: len(world.sim.requests) > asked)
        page.stop()
    assert (running.result(), page.chunks) == (None, [{"type": "abort"}])


@pytest.mark.store
def test_a_reload_shows_what_the_page_holds_after_a_send_a_regenerate_and_an_edit(world):
    page = Page(world)
    assert (ok(page.get("messages")), page.resume(), page.stop()) == ([], False, None)
    world.sim.script(Reply("One.", reasoning="Let me think."), Reply("Two."), Reply("Again."), Reply(""))

    page.send("First")
    assert [chunk["type"] for chunk in page.chunks if not chunk["type"].endswith("-delta")] == [
        *("start", "start-step", "reasoning-start", "reasoning-end"),
        *("text-start", "text-end", "finish-step", "finish"),
    ]
    page.send("Second")
    page.check()
    page.regenerate()
    page.check()
    assert (page.texts, page.resume()) == (["First", "One.", "Second", "Again."], False)
    world.expect_break("an edit", counted=False)
    page.edit(0, "Changed")
    page.check()
    assert page.texts == ["Changed", ""]
    assert "First" not in sent(world)

    about = UIMessageOut.model_validate(page.messages[-1]).metadata
    ok(world.http.post(f"/sessions/{about.session_id}/turns/{about.turn_id}/feedback", json={"score": 1}))
    assert page.reloaded().messages[-1]["metadata"]["score"] == 1


def test_a_stale_tab_removes_no_message_unless_it_says_so(world):
    page = Page(world)
    page.send("First")
    stale = page.reloaded()
    page.send("Second")

    assert stale.regenerate()["code"] == "later_turns"
    stale.messages = [said("Reworded", id=stale.messages[0]["id"])]
    assert stale.regenerate()["code"] == "later_turns"
    page.check()

    world.expect_break("a regeneration of an earlier message", counted=False)
    second = page.reloaded()
    page.regenerate(1, discard_later=True)
    page.check()
    assert len(page.messages) == 2
    assert second.regenerate()["code"] == "turn_not_in_history"

    world.expect_break("an edit", counted=False)
    stale = page.reloaded()
    page.edit(0, "Edited")
    assert stale.regenerate()["code"] == "turn_not_in_history"
    page.check()


@pytest.mark.store
def test_a_post_that_is_sent_twice_runs_once(world, during):
    page = Page(world)
    page.messages = [said("Hello")]
    with ThreadPoolExecutor(4) as pool:
        streams = list(pool.map(lambda _: list(chunks_in(page.post().text.split("\n"))), range(4)))
    assert len({stream[0]["messageId"] for stream in streams}) == 1
    assert (len(world.sim.requests), len(ok(world.http.get("/sessions"))["data"])) == (1, 1)

    page = page.reloaded()
    page.send("More")
    assert page.post(page.messages[:1]).status_code == 200
    world.expect_break("an edit", counted=False)
    page.edit(2, "Edited")
    assert page.post(page.messages[:3], messageId=page.messages[2]["id"]).status_code == 200
    again = {"trigger": "regenerate-message", "messageId": page.messages[-1]["id"]}
    page.regenerate(messageId=again["messageId"])
    assert page.post(page.messages[:3], **again).status_code == 200
    assert len(world.sim.requests) == 4
    page.check()


def test_files_reach_the_model_and_a_reloaded_page_can_send_them_back(world):
    page = Page(world)
    page.send("Look", IMAGE, PAPER, LINK)
    page = page.reloaded()
    *files, _ = page.messages[0]["parts"]
    assert [each | {"url": ""} for each in files] == [each | {"url": ""} for each in (IMAGE, PAPER, LINK)]
    assert world.http.get(files[0]["url"]).content == PNG

    page.regenerate()  # the message gets another number, and the page keeps the old URLs
    world.expect_break("an edit", counted=False)
    assert page.edit(0, "Look again", *files) is None
    assert all(
        each in sent(world)
        for each in (encoded(PNG).decode(), encoded(PDF).decode(), LINK["url"], "Look again")
    )

    assert page.reloaded().messages[0]["parts"][0]["filename"] == "shoe.png"

    assert Page(world, "other").send("Mine now", files[0])["code"] == "attachment_not_found"
    broken = Page(world, "other").send("See", IMAGE | {"url": "data:image/png;base64,!"})
    assert broken["errors"][0]["field"] == "message.parts.0.url"
    assert [each["chat_id"] for each in ok(world.http.get("/sessions"))["data"]] == ["chat"]


@pytest.mark.store
def test_a_page_that_reloads_in_mid_reply_gets_all_of_it_on_any_replica(world, during):
    page, other = Page(world), world.replica()
    page.send("First")
    world.expect_break("an edit", counted=False)
    for action, service, shown in (
        (lambda: page.send("Second"), world, "Second"),
        (page.regenerate, other, "Second"),
        (lambda: page.edit(2, "Edited"), world, "Edited"),
    ):
        with during(action, text="A long reply.") as gate:
            reloaded = page.reloaded(service)
            assert reloaded.texts[2:] == [shown]
            assert reloaded.resume(gate.set)
        assert (reloaded.messages, reloaded.resume()) == (page.messages, False)

    with during(lambda: page.send("Third"), text="It ends before the page asks."):
        late, later = page.reloaded(other), page.reloaded()
    assert (late.resume(), later.resume(), late.resume()) == (True, True, False)
    assert late.messages == later.messages == page.messages


def test_a_message_from_another_tab_waits_its_turn_and_a_reload_shows_both(world, during):
    page, tab = Page(world), Page(world)
    with ThreadPoolExecutor(1) as pool, during(lambda: page.send("First"), text="One.") as gate:
        world.sim.script(Reply("Two."))
        pool.submit(tab.send, "Second")
        until(lambda: "Second" in page.reloaded().texts)
        reloaded = page.reloaded()
        reloaded.resume(gate.set)
    assert reloaded.texts == ["First", "One.", "Second", "Two."]
    reloaded.check()


def test_a_stop_keeps_the_question_and_the_text_so_far(world, during):
    page = Page(world)
    with during(lambda: page.send("First"), text="One two three four.", chunks=4):
        with world.http.stream("GET", "/ai-sdk/default/chat/stream") as stream:
            next(chunk for chunk in chunks_in(stream.iter_lines()) if chunk["type"] == "text-delta")
        page.stop()
    page.check()
    assert page.chunks[-1] == {"type": "abort"}
    assert page.messages[-1]["metadata"]["status"] == "cancelled"
    assert "One two three four.".startswith(page.texts[1]) and "four" not in page.texts[1]

    stop_before_any_text(world, page, lambda: page.send("Second"))
    assert page.reloaded().messages[-1].pop("metadata")["status"] == "cancelled"
    page.send("Third")
    page.check()
    assert "Second" in sent(world)

    world.expect_break("an edit", counted=False)
    page.edit(2, "Only this")  # the first of the two questions that one turn answered
    page.check()
    assert "Third" not in sent(world)


def test_a_page_that_hung_up_can_regenerate_at_once(world, during):
    page = Page(world)
    with during(lambda: page.send("Hello"), text="Never read."):
        impatient = page.reloaded()
        world.sim.script(Reply("Anew."))
        impatient.regenerate()
    assert impatient.texts == ["Hello", "Anew."]
    impatient.check()


def test_a_failed_message_is_shown_and_answered_later_unless_it_was_refused_itself(world):
    world.profile(provider="context_window = 16000")
    page = Page(world)
    world.sim.script(Fault(401, "The key sk-123 is wrong."))
    page.send("First")
    assert page.chunks == [{"type": "error", "errorText": "The assistant could not answer."}]
    [shown] = page.reloaded().messages
    assert (shown["metadata"]["status"], "sk-123" in str(shown)) == ("failed", False)
    page.regenerate()
    page.check()

    world.sim.script(Fault(401))
    page.send("Second")
    page.send("Third")
    page.check()

    world.expect_break("an edit", counted=False)
    before = copy.deepcopy(page.messages)
    world.sim.script(Fault(401))
    page.edit(3, "Reworded")
    assert page.reloaded().messages == before
    page.regenerate()
    page.check()
    assert "Reworded" in sent(world)

    page.send("Too long. " * 10_000)
    page.send("Fourth")
    assert page.reloaded().messages[-3:] == [page.messages[-4], *page.messages[-2:]]


def test_staff_messages_are_shown_and_kept_and_system_messages_are_hidden(world):
    page = Page(world)
    page.send("Hello")
    session = page.messages[-1]["metadata"]["session_id"]
    ok(world.http.post(f"/sessions/{session}/messages", json={"role": "assistant", "text": "Sam here."}), 201)
    page = page.reloaded()
    assert (page.texts[2:], page.messages[2]["id"]) == (["Sam here."], "msg_3")
    assert page.reloaded().edit(0, "Changed")["code"] == "staff_message"

    document = ok(world.http.get(f"/sessions/{session}/export"))
    first = document["transcript"][0]
    document["transcript"].append(
        first | {"number": 4, "role": "system", "text": "Secret", "client_id": None}
    )
    ok(world.http.delete(f"/sessions/{session}"), 204)
    assert ok(world.http.post("/sessions/import", json=document), 201)["chat_id"] == "chat"
    page.check()
    assert ok(world.http.post("/sessions/import", json=document), 201)["chat_id"] is None
    assert ok(world.http.post(f"/sessions/{session}/fork"), 201)["chat_id"] is None

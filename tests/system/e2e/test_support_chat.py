"""The example, started by its own command, in headless Chromium at a phone's width.

The tests share one run of the demo. Its model is a simulator of their own that speaks the example's lines, so
that they can hold a reply in the middle.
"""

import re
import runpy
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from uuid import uuid4

import httpx
import pytest
from playwright.sync_api import expect

from app.simulator import Fault, Reply, Simulator
from tests.support.browser import chromium
from tests.support.files import PDF, PNG
from tests.support.ports import free_port
from tests.support.process import ROOT
from tests.support.servers import Server

EXAMPLE = ROOT / "examples/support-chat"
MARKUP = "<img src=x onerror=alert(1)>" + "W" * 80
PHONE = {
    "viewport": {"width": 360, "height": 740},
    "is_mobile": True,
    "has_touch": True,
    "reduced_motion": "reduce",
}
SCROLLS_SIDEWAYS = """[document.documentElement, ...document.querySelectorAll("#scroller, #chats")]
    .some((box) => box.scrollWidth > box.clientWidth)"""

# Playwright's routes would also pause the page's other requests, while they are turned on and off.
LOSE_THE_NEXT_ANSWER = """() => {
    const send = fetch;
    window.answersLost = 0;
    window.fetch = async (url, options) => {
        const response = await send(url, options);
        if (options?.method !== "POST" || String(url).endsWith("/warm")) return response;
        await response.text();
        window.fetch = send;
        answersLost++;
        throw new TypeError("Failed to fetch");
    };
}"""

STOP_WARMING = """async () => { (await import("./chat.js")).Chat.prototype.warm = () => {}; }"""


class Demo:
    def __init__(self, folder):
        self.folder, self.ports = folder, ("--port", str(free_port()), "--service-port", str(free_port()))
        lines = runpy.run_path(EXAMPLE / "scripted_model.py")["answer"]
        self.model, self.next_replies = Simulator(), []
        self.model.min_tokens = 0
        self.model.responder = lambda request: (
            self.next_replies.pop(0) if self.next_replies and request.purpose == "turn" else lines(request)
        )

    def start(self, *options):
        command = [sys.executable, EXAMPLE / "demo.py", "--data", self.folder, *self.ports, *options]
        self.process = subprocess.Popen(command, env={"PYTHONPATH": ROOT}, stdout=subprocess.PIPE, text=True)
        self.service, self.page = (self.process.stdout.readline().split()[-1] for _ in range(2))

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=30)
        assert self.process.returncode == 0

    def hold(self, text):
        """Make the next reply pause after its first half, until the event that this returns is set."""
        gate = threading.Event()
        self.next_replies.append(Reply(text, chunks=2, gate=gate))
        return gate

    def change(self, sql):
        """Change the database, in place of waiting for time to pass."""
        with closing(sqlite3.connect(self.folder / "chats.db")) as database, database:
            assert database.execute(sql).rowcount

    def expire_adas_tokens(self):
        self.change("UPDATE tokens SET expires_at = 1 WHERE user_id = 'ada'")

    def client(self, key):
        return httpx.Client(
            base_url=self.service, headers={"Authorization": f"Bearer {key}"}, trust_env=False
        )


class Tab:
    def __init__(self, page, faults):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.questions, self.replies = page.locator(".user .text"), page.locator(".assistant .text")
        self.problem, self.title = page.locator("#problem [role=alert]"), page.locator("#title")
        page.on("pageerror", faults.append)
        page.on("console", lambda line: line.type == "error" and faults.append(f"{line} {line.location}"))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def press(self, name):
        self.page.bring_to_front()  # a tab behind another draws only once a second
        self.button(name).click()

    def settle(self):
        """Wait until the page has drawn the last action and has nothing under way."""
        self.page.evaluate("new Promise(requestAnimationFrame)")
        expect(self.page.get_by_label("Conversation")).to_have_attribute("aria-busy", "false")
        assert not self.page.evaluate(SCROLLS_SIDEWAYS)

    def send(self, text):
        self.box.fill(text)
        self.press("Send")

    def say(self, text):
        self.send(text)
        self.settle()

    def edit(self, text):
        self.press("Edit")
        self.page.get_by_label("Edit your message").fill(text)
        self.press("Save and send")
        self.settle()

    def attach(self, name, media_type, content):
        with self.page.expect_file_chooser() as chooser:
            self.press("Attach files")
        chooser.value.set_files({"name": name, "mimeType": media_type, "buffer": content})
        expect(self.button(f"Remove {name}")).to_be_visible()

    def sign_in(self, name):
        self.page.get_by_role("button", name=f"Continue as {name}").click()
        expect(self.page.locator("#customer")).to_contain_text(name)
        self.settle()

    def open(self, address):
        self.page.bring_to_front()
        self.page.goto(address)
        self.settle()

    def reload(self):
        self.page.reload()
        self.settle()


class Browsers:
    """Ada's browser with two tabs, and Ben's with one. They are slow to open, so the tests share them."""

    def __init__(self, browser, address):
        self.faults = []
        adas, bens = browser.new_context(**PHONE), browser.new_context(**PHONE)
        self.second, self.ada, self.ben = (Tab(each.new_page(), self.faults) for each in (adas, adas, bens))
        for tab, name in ((self.ada, "Ada"), (self.ben, "Ben")):
            tab.page.goto(address)
            tab.sign_in(name)

    def excuse(self, cause):
        """Chromium logs each request that fails. Check that one did with this cause, and forget those."""
        pattern = f"Failed to load resource: .*{cause}"
        others = [fault for fault in self.faults if not re.match(pattern, str(fault))]
        assert others != self.faults
        self.faults[:] = others


@pytest.fixture(scope="module")
def demo(loop, tmp_path_factory):
    demo = Demo(tmp_path_factory.mktemp("demo") / "my chats")
    provider = Server(loop, demo.model.app)
    try:
        demo.start("--provider", f"{provider.url}/v1")
        yield demo
        demo.stop()
    finally:
        demo.process.kill()
        provider.stop()


@pytest.fixture(scope="module")
def open_browsers(demo):
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield Browsers(browser, demo.page)
    expect.set_options(timeout=None)


@pytest.fixture
def browsers(open_browsers, demo):
    """Gives Ada a new chat, and fails the test if a page throws or logs an error. A warming may fail."""
    open_browsers.ada.open(f"{demo.page}/#{uuid4()}")
    yield open_browsers
    faults, open_browsers.faults[:] = list(open_browsers.faults), []
    assert [fault for fault in faults if not re.match("Failed to load resource: .*/warm'", str(fault))] == []


def test_a_customer_attaches_edits_picks_a_day_approves_and_scores(browsers, demo):
    ada = browsers.ada
    ada.attach("invoice.pdf", "application/pdf", PDF)
    ada.attach("spade.png", "image/png", PNG)
    ada.say("My spade is bent")
    expect(ada.title).to_have_text("My spade is bent")

    demo.next_replies.append(Reply(MARKUP, reasoning=MARKUP))
    ada.edit(MARKUP)
    expect(ada.questions).to_have_text([MARKUP])
    expect(ada.replies).to_have_text([MARKUP])
    expect(ada.page.locator(".reasoning p")).to_have_text(MARKUP)

    ada.say("Book a collection")
    ada.page.get_by_label("Day", exact=True).fill("2100-03-01")
    ada.press("Confirm day")
    expect(ada.replies.last).to_contain_text("come on Monday 01 March")

    ada.say("Refund order 7")
    ada.press("Decline")
    expect(ada.replies.last).to_contain_text("left things as they are")
    ada.say("Refund order 81")
    ada.press("Approve refund")
    expect(ada.replies.last).to_contain_text("Order 81 was refunded to ada.")
    ada.press("Helpful")
    expect(ada.button("Helpful")).to_have_attribute("aria-pressed", "true")

    shown = ada.page.locator("#messages").aria_snapshot()
    ada.reload()
    assert ada.page.locator("#messages").aria_snapshot() == shown
    notes = ["1 March 2100", "did not approve the refund of order 7", "Refunded order 81"]
    expect(ada.page.locator(".note")).to_contain_text(notes)
    photo = ada.page.get_by_role("img", name="spade.png")
    expect(photo).to_have_js_property("naturalWidth", 1)
    with ada.page.expect_download() as download:
        ada.press("Download invoice.pdf")
    assert download.value.path().read_bytes() == PDF

    ada.press("Rename chat")
    ada.page.get_by_label("Title").fill(MARKUP[:90])
    ada.page.keyboard.press("Enter")
    expect(ada.title).to_have_text(MARKUP[:90])
    ada.press("Your chats")
    ada.settle()
    ada.press("New chat")
    expect(ada.questions).to_have_count(0)
    ada.press("Your chats")
    ada.page.get_by_role("link", name=MARKUP[:90]).click()
    expect(ada.questions).to_have_count(4)
    expect(photo).to_have_js_property("naturalWidth", 1)  # or the erasure could overtake its download
    ada.press("Erase chat")
    ada.press("Erase")
    expect(ada.questions).to_have_count(0)
    expect(ada.page.locator("#chats li").filter(has_text="<img")).to_have_count(0)


def test_a_reply_goes_on_through_a_reload_and_a_stop_keeps_what_was_said(browsers, demo):
    ada = browsers.ada
    gate = demo.hold("First half. Then more.")
    ada.send("Where is order 4711?")
    expect(ada.replies).to_have_text(["First half."])
    ada.page.reload()
    expect(ada.replies).to_have_text(["First half."])
    expect(ada.questions).to_have_text(["Where is order 4711?"])
    expect(ada.box).to_be_empty()
    gate.set()
    ada.settle()
    expect(ada.replies).to_have_text(["First half. Then more."])
    asked = [sent for sent in demo.model.requests if "order 4711" in sent.last_text]
    assert len(asked) == 1
    expect(ada.title).to_have_text("Where is order 4711?")

    demo.hold("Stop here. Never said")
    ada.send("Tell me more")
    expect(ada.replies.last).to_have_text("Stop here.")
    ada.press("Stop")
    ada.settle()
    expect(ada.questions.last).to_have_text("Tell me more")
    expect(ada.page.locator(".assistant").last).to_contain_text("Stop here.Stopped")

    demo.next_replies.append(Reply("In full."))
    ada.press("Regenerate")
    expect(ada.replies).to_have_text(["First half. Then more.", "In full."])

    ada.page.evaluate(LOSE_THE_NEXT_ANSWER)
    ada.say("Did this arrive?")
    expect(ada.questions.last).to_have_text("Did this arrive?")
    expect(ada.box).to_be_empty()
    expect(ada.problem).to_be_empty()
    assert ada.page.evaluate("answersLost") == 1


def test_a_chat_is_warmed_on_focus_and_listed_only_after_its_first_message(browsers, demo):
    ada, chat = browsers.ada, browsers.ada.page.url.partition("#")[2]
    with ada.page.expect_response(f"**/{chat}/warm") as warmed:
        ada.box.focus()
    session = warmed.value.json()["session_id"]
    with demo.client(ada.page.request.post(f"{demo.page}/token").json()["token"]) as client:
        assert session not in client.get("/sessions").text
        ada.say("Good morning")
        assert session in client.get("/sessions").text

    warming, turn, *_ = (sent for sent in demo.model.requests if sent.session_id == session)
    assert (warming.purpose, turn.purpose) == ("warm", "turn")
    assert turn.cached_tokens > warming.input_tokens / 2


def test_a_stale_tab_removes_nothing(browsers):
    first, stale = browsers.ada, browsers.second
    first.say("One")
    stale.open(first.page.url)
    first.say("Two")
    stale.press("Regenerate")
    expect(stale.problem).to_contain_text("moved on in another window")
    expect(stale.questions).to_have_text(["One", "Two"])

    first.edit("Two, edited")
    stale.press("Regenerate")
    expect(stale.questions).to_have_text(["One", "Two, edited"])

    first.say("Three")
    stale.edit("Two, changed")
    expect(stale.problem).to_contain_text("moved on in another window")
    expect(stale.page.get_by_label("Edit your message")).to_have_value("Two, changed")
    stale.press("Cancel")
    expect(stale.questions).to_have_text(["One", "Two, edited", "Three"])


def test_customers_stay_apart_and_an_expired_token_is_renewed_in_place(browsers, demo):
    ada, second, ben = browsers.ada, browsers.second, browsers.ben
    ada.say("Ada's secret")
    expect(ada.title).to_have_text("Ada's secret")
    address = ada.page.url
    ben.open(address)
    expect(ben.questions).to_have_count(0)
    ben.say("Ben's own")
    expect(ben.questions).to_have_text(["Ben's own"])
    expect(ben.title).to_have_text("Ben's own")
    expect(ben.page.locator("#chats")).not_to_contain_text("Ada's secret")

    demo.expire_adas_tokens()
    ada.say("Still here")
    expect(ada.questions).to_have_text(["Ada's secret", "Still here"])
    assert ada.page.url == address
    browsers.excuse(401)

    # The cookie becomes Ben's without a word to the page, which finds out when its token expires.
    second.open(address)
    ada.page.evaluate(STOP_WARMING)  # or a warming would find out before the message
    ada.box.fill("Not for Ben")
    ada.page.request.put(f"{demo.page}/sign-in", data={"customer": "ben"})
    demo.expire_adas_tokens()
    ada.press("Send")
    expect(ada.page.locator("#customer")).to_have_text("Ben Okafor")
    ada.settle()
    expect(ada.box).to_be_empty()
    assert not any("Not for Ben" in sent.last_text for sent in demo.model.requests)
    browsers.excuse(401)

    ada.press("Your chats")
    ada.press("Sign out")
    expect(second.button("Continue as Ada Lindgren")).to_be_visible()
    second.page.goto("about:blank")
    ada.sign_in("Ada")


def test_errors_are_in_plain_words_and_keep_what_was_typed(browsers, demo):
    ben = browsers.ben
    ben.open(f"{demo.page}/#errors")
    ben.attach("photos.zip", "application/zip", b"PK\x03\x04")
    ben.say("See the photos")
    expect(ben.problem).to_contain_text("photos.zip")
    browsers.excuse(422)
    ben.reload()
    expect(ben.box).to_have_value("See the photos")

    demo.next_replies.append(Fault(401, "The key sk-secret is wrong."))
    ben.press("Send")
    expect(ben.problem).to_have_text("The assistant could not answer.")
    expect(ben.questions).to_have_text(["See the photos"])

    demo.change("UPDATE admissions SET at = at + 600")  # so that no earlier turn leaves the minute meanwhile
    token = ben.page.request.post(f"{demo.page}/token").json()["token"]
    with demo.client(token) as elsewhere:
        for number in range(30):
            message = {"id": f"m{number}", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
            elsewhere.post("/ai-sdk/support", json={"id": "elsewhere", "message": message})
    ben.say("Too fast")
    expect(ben.problem).to_contain_text(re.compile(r"Try again in \d+ seconds"))
    expect(ben.box).to_have_value("Too fast")
    browsers.excuse(429)

    demo.change("DELETE FROM admissions")
    ben.reload()
    demo.next_replies.append(Reply("That was dear.", usage={"input": 100, "output": 200_000}))
    ben.press("Regenerate")
    expect(ben.replies).to_have_text(["That was dear."])
    ben.say("One more thing")
    expect(ben.problem).to_contain_text("your limit of use for today")
    expect(ben.box).to_have_value("One more thing")
    browsers.excuse(402)


def test_a_long_chat_and_an_open_page_outlast_a_restart(browsers, demo):
    ada = browsers.ada
    ada.say("Hello")
    expect(ada.title).to_have_text("Hello")
    with demo.client((demo.folder / "api-key").read_text()) as shop:
        session = shop.get("/sessions", params={"user": "ada"}).json()["data"][0]["id"]
        for number, role in enumerate(["user", "assistant"] * 51):
            message = {"role": role, "text": f"Line {number}"}
            shop.post(f"/sessions/{session}/messages", json=message).raise_for_status()

    demo.stop()
    ada.say("Thank you")
    expect(ada.problem).to_contain_text("cannot reach the shop")
    browsers.excuse("ERR_CONNECTION_REFUSED")
    demo.start()  # with its own model, as `make example` starts it
    ada.press("Send")
    ada.settle()
    lines = [f"Line {number}" for number in range(0, 102, 2)]
    expect(ada.questions).to_have_text(["Hello", *lines, "Thank you"])
    expect(ada.replies.last).to_contain_text("I am sorry")
    expect(ada.replies.last).to_be_in_viewport()

"""The console in headless Chromium."""

import re

import pytest
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.servers import Server
from tests.support.world import SOUL

MARKUP = "</textarea></pre><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test if a page breaks its own policy, throws, or asks another host for anything."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield page
    assert faults == []


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".transcript .assistant").last).to_contain_text(text)


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Admin key").fill("admin-key")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def tile(page, name):
    return page.locator(".tiles > div").filter(has=page.get_by_text(name, exact=True)).locator("b")


def test_a_newcomer_chats_edits_refreshes_and_sees_the_break(world, page):
    world.settings["admin_keys"] = "ops:admin-key"
    world.expect_break("the refresh")
    sign_in(page, world.url)
    assert page.evaluate("document.cookie") == ""
    page.get_by_role("link", name="Start a chat").click()
    say(page, "Hello")
    world.write("SOUL.md", SOUL.replace("Rule 3: answer plainly", "Rule 3: answer warmly"))
    say(page, "Still the old prompt?")
    expect(tile(page, "Breaks")).to_have_text("0")
    assert b"warmly" not in world.last.body

    page.get_by_role("link", name="Refresh", exact=True).click()
    page.get_by_role("button", name="Dry run").click()
    expect(page.locator("#dry-run ins")).to_contain_text("answer warmly")
    assert world.sql("SELECT number FROM epochs") == []
    page.get_by_role("button", name="Refresh with next_turn").click()
    expect(tile(page, "Pending")).to_have_text("1")

    chat = page.context.new_page()
    chat.goto(f"{world.url}/console/chat")
    chat.get_by_role("link", name="ses_").click()
    say(chat, "And now?")
    assert b"warmly" in world.last.body
    expect(chat.locator(".break .key")).to_have_text("system_prompt_rebuild")
    expect(chat.locator(".break del")).to_have_text("plainly")
    expect(chat.locator(".break ins")).to_have_text("warmly")

    page.bring_to_front()
    expect(tile(page, "Applied")).to_have_text("1", timeout=15_000)
    page.get_by_role("link", name="Overview").click()
    expect(tile(page, "Breaks")).to_have_text("1")
    page.get_by_role("region", name="Newest breaks").get_by_role("link").click()
    expect(page.locator(".break:target")).to_be_in_viewport()


def test_the_keyboard_alone_causes_a_break_and_markup_stays_text(world, page):
    world.expect_break("new instructions")
    page.goto(f"{world.url}/console/chat")
    for text, instructions in ((MARKUP, ""), ("Again", MARKUP)):
        expect(page.get_by_label("Message", exact=True)).to_be_focused()
        page.keyboard.insert_text(text)
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        page.keyboard.insert_text(instructions)
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Enter")
        expect(page.locator(".transcript .user p").last).to_have_text(text)
    expect(page.locator(".break ins")).to_have_text(MARKUP)
    expect(page.get_by_label("Instructions")).to_have_value(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_no_page_is_wider_than_a_phone_and_each_follows_the_colour_scheme(world, page):
    world.expect_break("the refresh")
    session = world.session(user="u" * 200)
    world.turn(session, "w" * 500)
    world.write("SOUL.md", "x" * 300 + SOUL)
    world.refresh()
    world.turn(session, "Again")
    page.set_viewport_size({"width": 340, "height": 700})
    for path in ("", "/sessions", f"/sessions/{session}", "/refresh", "/refresh/1", "/chat"):
        assert page.goto(f"{world.url}/console{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") == 340, path
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            red = re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]
            assert (int(red) < 128) == (scheme == "dark")


@pytest.mark.parametrize("keys", ["", "ops:admin-key"])
def test_a_form_on_another_port_does_nothing(world, page, keys):
    """To a cookie's SameSite, another port is the same site."""
    world.settings["admin_keys"] = keys
    if keys:
        sign_in(page, world.url)
    form = (
        f'<form method="post" action="{world.url}/console/chat"><input name="message" value="Hi"><button>Go'
    )
    elsewhere = Server(world.loop, HTMLResponse(form))
    try:
        page.goto(elsewhere.url)
        with page.expect_response(f"{world.url}/console/chat") as answer:
            page.get_by_role("button").click()
    finally:
        elsewhere.stop()
    assert answer.value.status == 403
    assert world.sim.requests == []

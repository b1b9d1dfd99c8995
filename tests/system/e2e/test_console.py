"""The console in headless Chromium."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from app.routers.console.wording import dollars, percent
from app.simulator import Reply
from tests.routers.console.pages import customers, downvote
from tests.support.browser import chromium
from tests.support.edits import NEW_RULE, OLD_RULE, PRICES, edit, prompt_after_turn, started
from tests.support.idle import idle_profile, pause
from tests.support.keys import status_with
from tests.support.servers import Server
from tests.support.world import SOUL, ok, until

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
        context.clock.install()
        context.route("**/warm", lambda warming: warming.abort())  # or their number would depend on time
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


def fits_a_phone(page):
    page.set_viewport_size({"width": 340, "height": 700})
    frames = page.locator("html, .scroll")
    return frames.evaluate_all("all => all.every(frame => frame.scrollWidth <= frame.clientWidth)")


def soon(locator):
    """Skip the page's pause before its next update, and expect something of the result."""
    locator.page.clock.fast_forward(3000)
    return expect(locator)


def test_a_newcomer_chats_edits_refreshes_and_sees_the_break(world, page):
    world.settings["admin_keys"] = "ops:admin-key"
    world.expect_break("the refresh", purpose="warm")
    page.context.unroute("**/warm")
    sign_in(page, world.url)
    assert page.evaluate("document.cookie") == ""
    with page.expect_response("**/console/chat/warm"):
        page.get_by_role("link", name="Start a chat").click()
    say(page, "Hello")
    warming, turn = world.sim.requests
    assert (warming.purpose, warming.session_id) == ("warm", turn.session_id)
    assert turn.cached_tokens > 0.8 * warming.input_tokens
    world.write("SOUL.md", SOUL.replace("Rule 3: answer plainly", "Rule 3: answer warmly"))
    say(page, "Still the old prompt?")
    expect(tile(page, "Breaks")).to_have_text("0")
    assert b"warmly" not in world.last.body

    page.get_by_role("link", name="Profiles").click()
    page.get_by_role("textbox", name="Steps").clear()
    page.get_by_role("button", name="Show the price").click()
    expect(page.locator("#dry-run ins")).to_contain_text("answer warmly")
    assert world.sql("SELECT number FROM epochs") == []
    page.get_by_role("button", name="Refresh with next_turn").click()
    expect(tile(page, "Pending")).to_have_text("1")

    chat = page.context.new_page()
    chat.goto(f"{world.url}/console/chat")
    with chat.expect_response("**/sessions/*/warm"):
        chat.get_by_role("link", name="ses_").click()
    say(chat, "And now?")
    ours = [sent for sent in world.sim.requests if sent.session_id == turn.session_id]
    assert [sent.purpose for sent in ours if b"warmly" in sent.body] == ["warm", "turn"]
    expect(chat.locator(".break .key")).to_have_text("system_prompt_rebuild")
    expect(chat.locator(".break del")).to_have_text("plainly")
    expect(chat.locator(".break ins")).to_have_text("warmly")

    page.bring_to_front()
    soon(tile(page, "Applied")).to_have_text("1", timeout=15_000)
    page.get_by_role("link", name="Overview").click()
    expect(tile(page, "Breaks")).to_have_text("1")
    page.get_by_role("region", name="Newest breaks").get_by_role("link").click()
    expect(page.locator(".break:target")).to_be_in_viewport()


def test_an_operator_rehearses_a_change_rolls_it_out_in_steps_and_takes_it_back(world, page):
    def respond(request):
        if "VERDICT" in request.system_text:
            a_is_new = request.body.find(b"Bonjour") < request.body.find(b"Good day")
            return Reply(f"{MARKUP}\nVERDICT: {'A' if a_is_new else 'B'}")
        return Reply(f"Bonjour {MARKUP}" if NEW_RULE in request.system_text else "Good day")

    world.profile(toml=PRICES)
    world.sim.responder = respond
    world.expect_break("two steps and the rollback", 6)
    first, second, last = (customers(world, 2, low) for low in (0, 25, 50))
    page.goto(f"{world.url}/console/profiles")
    expect(tile(page, "Not rolled out")).to_have_text("Nothing")
    stable = tile(page, "Stable").inner_text()
    edit(world)
    soon(page.locator("#change ins")).to_have_text(f"+{NEW_RULE}", timeout=15_000)

    page.get_by_label("Question for the judge").fill("Which reply is in French?")
    page.get_by_label("Spend at most").fill("$5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Rehearsal of")).to_be_visible()
    world.settle()
    soon(page.get_by_text("Passed", exact=True)).to_be_visible(timeout=15_000)
    expect(page.get_by_text("Better · model-labelled")).to_have_count(6)
    before, after = page.locator(".pair").first.locator(".answer p").all()[:2]
    assert (before.inner_text(), after.inner_text()) == ("Good day", f"Bonjour {MARKUP}")
    assert before.bounding_box()["y"] == after.bounding_box()["y"] and fits_a_phone(page)

    page.get_by_role("link", name="Roll it out").click()
    page.get_by_role("textbox", name="Steps").fill("25%, 50%, 100%")
    page.get_by_text("Each step").click()
    page.get_by_label("Turns in a step").fill("2")
    for margin in ("Cost", "Latency"):
        page.get_by_role("textbox", name=margin).fill("off")
    page.get_by_role("button", name="Dry run").click()
    whole = world.refresh(dry_run=True)["estimate"]["usd"]
    expect(tile(page, "Extra cost")).to_have_text(dollars(whole))
    assert whole > 0 and world.sql("SELECT number FROM epochs") == [] and fits_a_phone(page)
    page.get_by_role("button", name="Start the rollout").click()
    expect(page.locator("#reason")).to_contain_text("0 of the 2 turns")

    assert all(NEW_RULE in prompt_after_turn(world, session) for session in first)
    assert all(OLD_RULE in prompt_after_turn(world, session) for session in last)
    soon(page.locator("#reason")).to_contain_text("waits until it has lasted", timeout=15_000)
    failures = page.get_by_role("region", name="Comparison").get_by_role("row", name="Failed turns")
    expect(failures).to_contain_text(re.compile(r"[\d.]+% to \+[\d.]+%\s*\+1.0%"))

    # The reader is in the middle of several things while the guard widens and a user complains.
    page.get_by_role("link", name=stable).first.click()
    page.get_by_text("Refresh 1 changed").click()
    (question := page.get_by_label("Question for the judge")).fill("Half a ques")
    start = page.locator("#decision-1-start p")
    start.evaluate("said => { getSelection().selectAllChildren(said); said.scrollIntoView() }")
    place = start.bounding_box()
    world.clock.advance(600)
    world.run(world.services.guarded.review())
    downvote(world, second[0], MARKUP)
    soon(page.get_by_role("list", name="Down-voted turns")).to_contain_text(MARKUP, timeout=15_000)
    expect(page.locator("[aria-current=step] b")).to_have_text("50%")
    expect(page.get_by_role("list", name="Decisions")).to_contain_text("Widened to 50%")
    expect(page.get_by_role("region", name="Diff of Refresh 1")).to_be_visible()
    expect(question).to_have_value("Half a ques")
    expect(question).to_be_focused()
    assert "started it" in page.evaluate("getSelection().toString()")
    assert start.bounding_box()["y"] == pytest.approx(place["y"], abs=2)
    assert fits_a_phone(page) and page.locator("main img, main script").count() == 0

    roll_back = page.get_by_role("button", name="Roll back")
    expect(roll_back).to_have_text(f"Roll back to {stable} · 3 sessions move")  # one is due it, but idle
    roll_back.press("Enter")
    expect(page.get_by_role("list", name="Decisions")).to_contain_text("Rolled back from 50%")
    expect(roll_back).to_have_count(0)
    expect(page.get_by_text("rolled back, and still in the folder")).to_be_visible()
    assert all(OLD_RULE in prompt_after_turn(world, session) for session in (*first, *second))

    # A button that would now do something else is disabled, and not changed under the pointer.
    world.refresh()
    soon(roll_back).to_be_enabled(timeout=15_000)
    edit(world, "Rule 7: answer in German.")
    world.refresh()
    soon(roll_back).to_be_disabled(timeout=15_000)
    expect(page.get_by_role("link", name="Look again")).to_be_visible()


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


def test_an_operator_makes_a_key_copies_it_and_revokes_it(locked, page):
    sign_in(page, f"{locked.url}/console/keys")
    page.get_by_label("Tenant").fill("t" * 200)
    page.get_by_label("Name").fill(MARKUP)
    page.keyboard.press("Enter")
    page.locator("#secret").click()
    key = page.evaluate("getSelection().toString()")
    assert status_with(locked, key) == 200 and fits_a_phone(page)

    for name in ("Back to the keys", "Revoke…"):
        page.get_by_role("link", name=name).click()
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert fits_a_phone(page), name
    page.get_by_role("button", name="Revoke it").click()
    expect(page.get_by_role("heading", name="The key is revoked")).to_be_visible()
    assert status_with(locked, key) == 401


def test_no_page_or_table_is_wider_than_a_phone_and_each_follows_the_colour_scheme(world, page):
    world.expect_break("the refresh")
    session = world.session(user="u" * 200)
    world.turn(session, "w" * 500)
    world.write("SOUL.md", "x" * 300 + SOUL)
    world.refresh()
    world.turn(session, "Again")
    for path in (
        "",
        "/sessions",
        f"/sessions/{session}",
        "/profiles",
        "/refresh",
        "/refresh/1",
        "/chat",
        "/usage",
        "/breaks",
        f"/sessions/{session}/erase",
        "/advice",
    ):
        assert page.goto(f"{world.url}/console{path}").ok
        assert fits_a_phone(page), path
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


def test_the_totals_are_those_of_the_usage_report_with_pings_reviews_and_unpriced_calls(world, page):
    idle_profile(world, "keep_warm_pings = 3")
    world.profile("learner", toml=f'toolsets = ["memory"]\n[review]\nevery_turns = 1\n{PRICES}')
    world.profile("local", kind="openai-compatible")
    started(world, "Before the span", profile="learner")
    world.settle()
    world.clock.advance(2 * 86_400)
    for profile in ("default", "learner", "local"):
        session = started(world, "word " * 20_000, profile=profile)
    world.settle()
    world.sim.evict()
    world.turn(session, "A miss with no price")
    world.turn(started(world, "word " * 30_000), "A hit")
    pause(world, 3600)

    page.goto(world.url)
    for profile in ("All profiles", "default", "learner", "local"):
        page.get_by_role("navigation", name="Profile").get_by_role("link", name=profile).click()
        usage = ok(world.http.get(page.locator("#same-as").inner_text() + "&group_by=purpose"))
        total = usage["total"]
        expect(tile(page, "Hit rate")).to_have_text(percent(total["hit_rate"]))
        expect(tile(page, "Cost")).to_have_text(dollars(total["cost_usd"]))
        expect(tile(page, "Saved by the cache")).to_have_text(dollars(total["saved_usd"]))
        expect(tile(page, "Breaks")).to_have_text(str(total["breaks"]))
        if profile == "All profiles":
            assert {row["purpose"] for row in usage["data"]} == {"turn", "keep_warm", "review"}
            assert total["unpriced_calls"] == 2
            expect(page.get_by_text(f"{total['calls']} model calls, 2 of them unpriced")).to_be_visible()
    page.get_by_role("link", name="2 of them unpriced").click()
    expect(page.get_by_role("region", name="Sessions").get_by_role("link")).to_contain_text(session[-8:])


def test_a_rollouts_page_ends_on_the_true_cost_of_a_slow_provider_and_says_when_it_goes_stale(world, page):
    world.settings["admin_keys"] = "ops:admin-key"
    world.profile(toml=PRICES)
    world.http.headers["authorization"] = "Bearer admin-key"
    world.expect_break("the refresh")
    session = started(world, "word " * 20_000)
    edit(world)
    sign_in(page, f"{world.url}/console/refresh/{world.refresh()['epoch']}")

    world.sim.script(Reply("At last.", gate=(gate := threading.Event())))
    with ThreadPoolExecutor(1) as pool:
        turn = pool.submit(world.turn, session, "Again")
        try:
            until(lambda: len(world.sim.requests) == 2)
            for _ in range(2):  # the page looks twice while the provider is still at work
                with page.expect_response(page.url):
                    page.clock.fast_forward(3000)
            expect(page.get_by_text("Rolling out")).to_be_visible()
        finally:
            gate.set()
    cost = turn.result()["cache"]["lost_tokens"] * (3.75 - 0.3) / 1e6
    assert cost > 0.05 and ok(world.http.get("/refresh/1"))["actual"]["usd"] == pytest.approx(cost)
    soon(tile(page, "Cost so far")).to_have_text(dollars(cost), timeout=15_000)
    soon(page.get_by_text("Complete", exact=True)).to_be_visible(timeout=15_000)

    expect(page.get_by_role("alert")).to_have_count(0)
    world.clock.advance(12 * 3600)
    soon(page.get_by_role("alert")).to_contain_text("Your sign-in has ended", timeout=15_000)
    world.stop()
    soon(page.get_by_role("alert")).to_contain_text("does not answer", timeout=15_000)


def test_a_percent_typed_after_the_dry_run_counts_and_a_double_click_records_once(world, page):
    world.profile(toml='publish = "refresh"')
    started(world)
    edit(world)
    page.goto(f"{world.url}/console/refresh")
    page.get_by_role("button", name="Dry run").click()
    page.get_by_text("A canary, another").click()
    page.get_by_role("textbox", name="Percent").fill("20%")
    confirm = page.get_by_role("button", name="Refresh with next_turn")
    confirm.click()
    expect(page.locator("#dry-run")).to_contain_text("20% of the sessions")
    confirm.dblclick(delay=5)
    expect(page.get_by_role("heading", name="Canary of")).to_be_visible()
    assert world.sql("SELECT percent FROM epochs") == [(20,)]


def test_an_append_rollouts_page_counts_the_cost_of_its_notes(world, page):
    world.profile(toml=PRICES)
    session = started(world)
    edit(world, "Rule 7: " + "answer in French, " * 30)
    page.goto(f"{world.url}/console/refresh/{world.refresh(mode='append')['epoch']}")
    assert world.turn(session, "Again")["cache"]["cause"] is None
    cost = ok(world.http.get("/refresh/1"))["actual"]["usd"]
    assert cost > 0
    soon(tile(page, "Cost so far")).to_have_text(dollars(cost), timeout=15_000)


def test_a_message_sent_after_the_sign_in_has_ended_is_not_lost(world, page):
    world.settings["admin_keys"] = "ops:admin-key"
    sign_in(page, f"{world.url}/console/chat")
    page.get_by_label("Instructions").fill("Be brief.\nBe kind.")
    say(page, "Hello")
    world.clock.advance(12 * 3600)
    page.get_by_label("Message", exact=True).fill("A long")
    page.keyboard.press("Shift+Enter")
    page.keyboard.insert_text("thought")
    page.keyboard.press("Enter")
    page.get_by_label("Admin key").fill("admin-key")
    page.keyboard.press("Enter")
    expect(page.locator(".transcript .assistant").last).to_contain_text("A long thought")
    assert len(world.sim.requests) == 2 and rb"A long\nthought" in world.last.body

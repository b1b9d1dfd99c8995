"""The example, started by its own command, in headless Chromium."""

import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.files import PDF
from tests.support.process import ROOT

MARKUP = "<img src=x onerror=alert(1)> My spade is bent"


@pytest.fixture(scope="module")
def address():
    command = [sys.executable, "examples/support-chat/demo.py", "--port", "0"]
    with subprocess.Popen(
        command, cwd=ROOT, env={"PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            yield demo.stdout.readline().split()[-1]
            demo.send_signal(signal.SIGINT)
            assert demo.wait(30) == 0
        finally:
            demo.kill()


@pytest.fixture
def page(address):
    faults = []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 820, "height": 760})
        page.on("pageerror", faults.append)
        page.goto(address)
        expect(page.get_by_label("Message")).to_be_enabled(timeout=30_000)
        with page.expect_response("**/messages?*"):
            press(page, "New chat")
        yield page
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def say(page, text):
    page.get_by_label("Message").fill(text)
    press(page, "Send")


def attach(page, name, media_type, content):
    page.get_by_label("Attachment").set_input_files({"name": name, "mimeType": media_type, "buffer": content})


def test_a_customer_chats_regenerates_attaches_approves_and_scores(page, tmp_path):
    replies = page.locator(".assistant")
    with page.expect_response(lambda response: response.request.method == "POST") as sent:
        say(page, MARKUP)
    assert sent.value.headers["content-type"].startswith("text/event-stream")
    assert sent.value.request.headers["authorization"].startswith("Bearer wpt_")
    expect(page.locator(".user")).to_have_text(MARKUP)
    expect(replies).to_contain_text("I am sorry")

    press(page, "Regenerate")
    expect(replies).to_contain_text(["Let me put that right"])
    expect(replies).to_have_count(1)

    attach(page, "invoice.pdf", "application/pdf", PDF)
    say(page, "Here is the invoice.")
    expect(replies.last).to_contain_text("I have your file")
    with page.expect_download() as download:
        press(page, "invoice.pdf")
    assert download.value.path().read_bytes() == PDF

    say(page, "Please refund order 81.")
    expect(page.locator(".approval")).to_contain_text("Refund order 81?")
    page.reload()
    expect(page.get_by_label("Message")).to_be_enabled()
    page.screenshot(path=tmp_path / "approval.png")
    press(page, "Approve")
    expect(replies.last).to_contain_text("Order 81 was refunded to ada.")

    expect(page.get_by_label("Message")).to_be_enabled()
    with page.expect_response("**/feedback"):
        press(page, "Helpful")
    page.reload()
    expect(replies.last.get_by_role("button", pressed=True)).to_have_text("Helpful")
    expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()


def test_a_refused_file_keeps_the_message_and_a_denied_refund_is_not_made(page):
    attach(page, "photos.zip", "application/zip", b"PK\x03\x04")
    say(page, "Refund order 7.")
    expect(page.get_by_role("alert")).to_contain_text("is not a PDF, a text file")
    expect(page.get_by_label("Message")).to_have_value("Refund order 7.")

    page.get_by_label("Attachment").set_input_files([])
    press(page, "Send")
    press(page, "Deny")
    expect(page.locator(".assistant").last).to_contain_text("I have not refunded it")

"""What an operator sees of relayed requests that fail."""

import json
import logging
import socket

import httpx
import pytest

from app.logs import JsonFormatter
from tests.support.ports import free_port
from tests.support.relay import Canned, relay_profile, sse
from tests.support.world import until


def test_each_request_is_counted_by_its_status_and_logged_with_its_tenant(provider, locked, caplog):
    caplog.set_level(logging.INFO, logger="app")
    caplog.handler.setFormatter(JsonFormatter())
    relay_profile(locked, name="down", url=f"http://127.0.0.1:{free_port()}")

    def post(profile="default", key="acme-key"):
        headers = {"authorization": f"Bearer {key}"}
        return locked.http.post(f"/relay/{profile}/v1/messages", json={"model": "m"}, headers=headers)

    def counted(profile, status):
        return locked.metric("relay_requests_total", profile=profile, status=str(status))

    for answer, profile, key, label, status in (
        (200, "default", "acme-key", "default", 200),
        (529, "default", "acme-key", "default", 529),
        (200, "default", "wrong-key", "default", 401),
        (200, "down", "acme-key", "down", 502),
        (200, "made-up", "acme-key", "", 404),
    ):
        provider.reply = Canned([b"{}"], answer)
        assert (post(profile, key).status_code, counted(label, status)) == (status, 1)

    error = sse({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    provider.reply = Canned(error)
    assert post().content == error[0]
    for chunks in (sse({"type": "ping"}), error):
        provider.reply = Canned(chunks, cut=True)
        with pytest.raises(httpx.RemoteProtocolError):
            post()
    assert (counted("default", 200), locked.metric("relay_broken_replies_total")) == (4, 3)

    with socket.create_connection(("127.0.0.1", httpx.URL(locked.url).port)) as leaving:
        leaving.sendall(
            b"POST /relay/default/v1/messages HTTP/1.1\r\nHost: localhost\r\n"
            b"X-Api-Key: acme-key\r\nContent-Length: 9\r\n\r\n{"
        )
    until(lambda: counted("default", 499))
    assert locked.metric("relay_requests_total") == 9

    lines = [json.loads(line) for line in caplog.text.splitlines()]
    seen = {line.get("status"): (line.get("tenant"), line.get("profile")) for line in lines}
    assert [seen[529], seen[502], seen[401]] == [("acme", "default"), ("acme", "down"), (None, None)]


def test_a_refusal_of_the_profiles_key_is_told_from_a_clients_own(provider, world):
    relay_profile(world, name="own", url=provider.url, relay='credentials = "client"')
    for profile, status, total in (
        ("own", 401, 0),
        ("default", 403, 0),
        ("default", 401, 1),
        ("default", 402, 2),
    ):
        provider.reply = Canned([b"{}"], status)
        assert world.http.post(f"/relay/{profile}/v1/messages", json={"model": "m"}).status_code == status
        assert world.metric("relay_account_refusals_total") == total


def test_a_400_counts_if_it_says_that_the_profiles_credit_or_key_is_at_fault(provider, world):
    relay_profile(world, name="own", url=provider.url, relay='credentials = "client"')
    no_credit = "Your credit balance is too low to access the Anthropic API."
    for profile, message, total in (
        ("own", no_credit, 0),
        ("default", "max_tokens: Field required", 0),
        ("default", "prompt is too long: 250000 tokens > 200000 maximum", 0),
        ("default", no_credit, 1),
        ("default", "API key not valid. Please pass a valid API key.", 2),
    ):
        body = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": message}})
        provider.reply = Canned([body[:40].encode(), body[40:].encode()], 400)
        reply = world.http.post(f"/relay/{profile}/v1/messages", json={"model": "m"})
        assert (reply.status_code, reply.text) == (400, body)
        assert world.metric("relay_account_refusals_total") == total

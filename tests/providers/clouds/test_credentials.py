"""How the service finds and renews its credentials at a cloud. No test lets a library search for any."""

import os
import pkgutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import count

import anthropic
import google.auth.exceptions
import google.oauth2.credentials
import httpx2
import pytest
from botocore.credentials import DeferredRefreshableCredentials
from botocore.exceptions import ClientError, EndpointConnectionError

from tests.support.clouds import AWS_KEYS, SECRET_KEY, is_signed
from tests.support.default_credentials import CHAINS, forbidden
from tests.support.world import ok, until

AWS_CHAIN, GOOGLE_CHAIN = CHAINS


def without_credentials(world, monkeypatch, chain, stand_in):
    for name in (*AWS_KEYS, "GOOGLE_APPLICATION_CREDENTIALS"):
        world.environ.pop(name, None)
    monkeypatch.setattr(chain, stand_in)


def raising(error):
    def stand_in(*_):
        raise error

    return stand_in


def test_the_suite_forbids_the_default_chains():
    assert [pkgutil.resolve_name(chain) for chain in CHAINS] == [forbidden, forbidden]
    assert (os.environ["AWS_EC2_METADATA_DISABLED"], os.environ["NO_GCE_CHECK"]) == ("true", "true")


def test_each_attempt_is_signed_with_the_roles_newest_keys(world, bedrock, monkeypatch):
    numbers, searches = count(), []

    def assume_role():
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()  # botocore renews these each time
        keys = {"access_key": "ASIADUMMY", "secret_key": SECRET_KEY, "expiry_time": expiry}
        return keys | {"token": f"dummy token {next(numbers)}"}

    def chain(_):
        searches.append(threading.current_thread().name)
        return DeferredRefreshableCredentials(assume_role, "stand-in")

    without_credentials(world, monkeypatch, AWS_CHAIN, chain)
    bedrock.refuse(429, {"message": "Slow down."}, x_amzn_errortype="ThrottlingException")
    world.turn(world.session(), "Hello.")
    assert [one.headers["x-amz-security-token"] for one in bedrock.requests] == [
        "dummy token 0",
        "dummy token 1",
    ]
    assert all(map(is_signed, bedrock.requests)) and len(searches) == 1


def test_keys_that_aws_refuses_are_looked_for_again(world, bedrock):
    world.turn(session := world.session(), "One.")
    world.environ["AWS_SESSION_TOKEN"] = "the next token\n"
    bedrock.refuse(403, {"message": "The token is expired."}, x_amzn_errortype="ExpiredTokenException")
    world.turn(session, "Two.")
    assert bedrock.requests[-1].headers["x-amz-security-token"] == "the next token"


def test_a_refused_token_is_replaced_for_the_retry_and_never_leads_to_the_fallback(world, vertex):
    vertex.profile('[relay]\n[fallback]\nmodel = "claude-haiku-4-5"')
    refusal = {"error": {"code": 401, "status": "UNAUTHENTICATED", "message": "Not valid."}}
    vertex.refuse(401, refusal)
    world.turn(session := world.session(), "One.")
    assert [one.headers["authorization"] for one in vertex.requests] == [f"Bearer {t}" for t in vertex.tokens]

    vertex.refuse(401, refusal)
    with anthropic.Anthropic(
        base_url=f"{world.url}/relay/default", api_key="unused", http_client=httpx2.Client(trust_env=False)
    ) as client:
        client.messages.count_tokens(model=vertex.model, messages=[{"role": "user", "content": "One."}])

    vertex.refuse(401, refusal, times=3)
    assert ok(world.post_turn(session, "Two."), 502)["code"] == "provider_misconfigured"
    assert [vertex.model in one.target for one in vertex.requests[4:]] == [True] * 3


def test_an_expired_bedrock_key_is_named_and_not_tried_again(world, bedrock):
    world.environ["AWS_BEARER_TOKEN_BEDROCK"] = "dummy-bedrock-key"
    message = "Bearer Token has expired: Bearer other-secret"
    bedrock.refuse(403, {"Message": message}, x_amzn_errortype="AccessDeniedException")
    detail = ok(world.post_turn(world.session(), "Hello."), 502)["detail"]
    assert detail == "The provider refused the service's key (HTTP 401): Bearer Token has expired: [hidden]"
    assert len(bedrock.requests) == 1


@pytest.mark.parametrize(("seconds", "status"), [(120, 200), (-1, 502)])
def test_googles_token_serves_until_its_end_if_renewing_it_fails(world, vertex, monkeypatch, seconds, status):
    monkeypatch.setattr("google.auth._exponential_backoff.ExponentialBackoff", lambda: [1])
    vertex.token_seconds = seconds
    world.turn(session := world.session(), "One.")
    vertex.token_status = 503
    for text in ("Two.", "Three."):
        ok(world.post_turn(session, text), status)
    assert len(vertex.tokens) >= 3
    assert {one.headers["authorization"] for one in vertex.requests} == {f"Bearer {vertex.tokens[0]}"}


def test_googles_token_serves_while_its_renewal_is_silent(world, vertex, monkeypatch):
    vertex.token_seconds, answered = 120, threading.Event()
    world.turn(session := world.session(), "One.")
    monkeypatch.setattr("app.providers.clouds.service._RENEWAL_SECONDS", 0)
    monkeypatch.setattr("google.oauth2.service_account.Credentials.refresh", lambda *_: answered.wait(20))
    try:
        world.turn(session, "Two.")
    finally:
        answered.set()
    assert vertex.requests[1].headers["authorization"] == f"Bearer {vertex.tokens[0]}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_service_accounts_file_is_read_as_windows_saves_it(world, vertex, encoding):
    file = world.home / "service-account.json"
    file.write_text(file.read_text() + "\r\n", encoding)
    world.turn(world.session(), "Hello.")
    assert vertex.requests[0].headers["authorization"] == f"Bearer {vertex.tokens[0]}"


@pytest.mark.parametrize(("seconds", "fetched"), [(3600, 1), (60, 3)])
def test_googles_token_is_kept_until_it_nears_its_end(world, vertex, seconds, fetched):
    vertex.token_seconds, session = seconds, world.session()
    for text in ("One.", "Two.", "Three."):
        world.turn(session, text)
    assert len(vertex.tokens) == fetched
    assert vertex.requests[-1].headers["authorization"] == f"Bearer {vertex.tokens[-1]}"


def test_a_slow_search_is_shared_and_holds_up_no_other_request(world, vertex, monkeypatch):
    found, searches = threading.Event(), []

    def chain(scopes):
        searches.append(scopes)
        assert found.wait(20)
        return google.oauth2.credentials.Credentials("dummy workload token"), None

    without_credentials(world, monkeypatch, GOOGLE_CHAIN, chain)
    sessions = [world.session() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        turns = [pool.submit(world.turn, session, "Hello.") for session in sessions]
        until(lambda: searches and len(world.sql("SELECT id FROM turns")) == 4)
        ok(world.http.get(f"/sessions/{sessions[0]}"))
        found.set()
    assert [turn.result()["status"] for turn in turns] == ["completed"] * 4
    assert searches == [["https://www.googleapis.com/auth/cloud-platform"]]
    assert {one.headers["authorization"] for one in vertex.requests} == {"Bearer dummy workload token"}


def test_a_turn_says_what_is_wrong_with_the_credentials(world, cloud, monkeypatch):
    denied = ClientError({"Error": {"Code": "AccessDenied", "Message": "a private role"}}, "AssumeRole")
    faults, session = google.auth.exceptions, world.session()
    chain, cases = {
        "bedrock": (
            AWS_CHAIN,
            (
                (lambda _: None, "misconfigured", "has no AWS credentials. Give it a role"),
                (raising(denied), "misconfigured", "cannot be used (AccessDenied)"),
                (
                    raising(EndpointConnectionError(endpoint_url="a private role")),
                    "unavailable",
                    "unreachable",
                ),
            ),
        ),
        "vertex": (
            GOOGLE_CHAIN,
            (
                (raising(faults.DefaultCredentialsError()), "misconfigured", "has no Google credentials"),
                (raising(faults.RefreshError("a private role")), "misconfigured", "(RefreshError)"),
                (raising(faults.TransportError("a private role")), "unavailable", "unreachable"),
            ),
        ),
    }[cloud.kind]
    for stand_in, code, advice in cases:
        without_credentials(world, monkeypatch, chain, stand_in)
        error = ok(world.post_turn(session, "Hello."), 502)
        assert error["code"] == f"provider_{code}" and advice in error["detail"]
        assert "a private role" not in error["detail"]
    assert cloud.requests == []


def test_a_revoked_service_account_is_the_operators_to_mend(world, vertex):
    vertex.token_status, session = 400, world.session()
    assert "print-access-token" in ok(world.post_turn(session, "Hello."), 502)["detail"]
    vertex.token_status = 200
    world.turn(session, "Hello.")


def test_a_turn_names_a_missing_extra_and_a_wrong_region(world, cloud, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "botocore.auth" if cloud.kind == "bedrock" else "google.auth", None)
        error = ok(world.post_turn(world.session(), "Hello."), 502)
    assert error["code"] == "provider_misconfigured" and f"pip install '.[{cloud.kind}]'" in error["detail"]

    cloud.profile(region="us-eats-1")
    world.refresh()
    assert 'no region "us-eats-1"' in ok(world.post_turn(world.session(), "Hello."), 502)["detail"]
    assert cloud.requests == []

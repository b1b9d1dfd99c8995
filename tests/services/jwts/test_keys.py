"""How an issuer's keys follow a rotation, and outlast a flood and an outage."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from app.services.jwts.keys import FETCH_SECONDS, FRESH_SECONDS
from tests.support.world import until


@pytest.fixture
def ask(world, issuer):
    """Send a token, and return the response."""
    world.profile(toml=issuer.users_table())
    return lambda token: world.http.get("/sessions", headers={"authorization": f"Bearer {token}"})


def fetches(issuer):
    return issuer.requests.count("/keys")


def test_a_new_key_works_at_once_and_a_flood_holds_it_up_only_briefly(world, issuer, ask):
    first = issuer.token()
    assert ask(issuer.token(iss=issuer.url + "other")).status_code == 401
    assert issuer.requests == []
    with ThreadPoolExecutor(4) as pool:
        assert {response.status_code for response in pool.map(ask, [first] * 4)} == {200}
    assert issuer.requests == ["/.well-known/openid-configuration", "/keys"]

    issuer.rotate()
    assert [ask(token).status_code for token in (issuer.token(), first)] == [200, 200]
    assert fetches(issuer) == 2

    for number in range(12):
        headers = {"kid": f"unknown-{number}", "jku": issuer.url + "jku", "x5u": issuer.url + "x5u"}
        assert ask(issuer.token(headers=headers)).status_code == 401
    assert issuer.requests[1:] == ["/keys"] * 4

    issuer.rotate()
    assert ask(issuer.token()).status_code == 401
    world.clock.advance(FETCH_SECONDS)
    assert ask(issuer.token(headers={"kid": "unknown"})).status_code == 401  # the flood wins the fetch
    assert ask(issuer.token()).status_code == 200
    assert fetches(issuer) == 5


def test_a_withdrawn_key_stops_working_though_no_token_came_meanwhile(world, issuer, ask, monkeypatch):
    monkeypatch.setattr("app.services.jwts.service._CHECK_SECONDS", 0.005)
    token = issuer.token()
    assert ask(token).status_code == 200
    issuer.keys.clear()
    issuer.rotate()
    world.clock.advance(FRESH_SECONDS)
    [keys] = world.services.jwts._keys.values()
    until(lambda: keys.keys[0].key_id in issuer.keys)
    assert ask(token).status_code == 401


def test_an_outage_neither_drops_known_keys_nor_holds_up_their_tokens(
    world, issuer, ask, caplog, monkeypatch
):
    token, unknown = issuer.token(), issuer.token(headers={"kid": "unknown"})
    issuer.reply = Response(status_code=500)
    response = ask(token)
    assert (response.status_code, response.json()["code"]) == (503, "issuer_unavailable")
    assert response.headers["retry-after"] == str(FETCH_SECONDS)
    assert issuer.url not in response.text
    issuer.reply = None
    assert ask(token).status_code == 200

    for reply, logged in (
        (RedirectResponse(issuer.url + "moved"), "status 307"),
        (Response("<html>"), "did not send a JSON object"),
        (Response(" " * 2_000_000), "sent more than"),
        (Response("[" * 100_000), "did not send a JSON object"),
        (JSONResponse(issuer.discovery | {"keys": []}), "lists no public signing key"),
    ):
        caplog.clear()
        issuer.reply = reply
        world.clock.advance(FETCH_SECONDS)
        assert [ask(one).status_code for one in (unknown, token)] == [401, 200]
        assert logged in caplog.text

    issuer.reply, asked = None, len(issuer.requests)
    issuer.answers.clear()
    monkeypatch.setattr("app.services.jwts.fetching._TIMEOUT_SECONDS", 3600)
    world.clock.advance(FRESH_SECONDS)
    assert [ask(token).status_code for _ in range(3)] == [200] * 3
    until(lambda: len(issuer.requests) == asked + 1)
    issuer.answers.set()
    assert ask(unknown).status_code == 401

    issuer.answers.clear()
    monkeypatch.setattr("app.services.jwts.fetching._TIMEOUT_SECONDS", 0.01)
    assert [ask(one).status_code for one in (unknown, token)] == [401, 200]
    assert "did not answer within" in caplog.text

"""How an issuer's keys follow a rotation, and outlast a flood and an outage."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from app.services.jwts.keys import FETCH_SECONDS, FRESH_SECONDS
from tests.support.world import until


@pytest.fixture
def ask(world, issuer, monkeypatch):
    """Send a token, and return the response."""
    monkeypatch.setattr("app.services.jwts.keys.FETCH_SECONDS", 0.001)
    monkeypatch.setattr("app.services.jwts.service._CHECK_SECONDS", 0.005)
    world.profile(toml=issuer.users_table())
    return lambda token: world.http.get("/sessions", headers={"authorization": f"Bearer {token}"})


def fetches(issuer):
    return issuer.requests.count("/keys")


def test_every_new_key_works_at_once_and_a_flood_waits_for_the_next_fetch(world, issuer, ask, monkeypatch):
    first = issuer.token()
    assert ask(issuer.token(iss=issuer.url + "other")).status_code == 401
    assert issuer.requests == []
    with ThreadPoolExecutor(4) as pool:
        assert {response.status_code for response in pool.map(ask, [first] * 4)} == {200}
    assert issuer.requests == ["/.well-known/openid-configuration", "/keys"]

    for _ in range(6):
        issuer.rotate()
        assert [ask(token).status_code for token in (issuer.token(), first)] == [200, 200]
    assert fetches(issuer) == 7

    headers = {"kid": "unknown", "jku": issuer.url + "jku", "x5u": issuer.url + "x5u"}
    unknown = issuer.token(headers=headers)
    assert ask(unknown).status_code == 401
    assert issuer.requests[1:] == ["/keys"] * 8

    async def flood():
        waiting = [asyncio.create_task(world.services.jwts.verify(unknown)) for _ in range(12)]
        await asyncio.wait(waiting, timeout=0.05)
        assert (await world.services.jwts.verify(first)).user == "ann"
        return [task.cancel() for task in waiting]

    monkeypatch.setattr("app.services.jwts.keys.FETCH_SECONDS", 3600)
    assert world.run(flood()) == [True] * 12
    assert fetches(issuer) == 8


def test_a_withdrawn_key_stops_working_though_no_token_came_meanwhile(world, issuer, ask):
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

from urllib.parse import quote

import pytest

from app.simulator import Call, Reply
from tests.support.world import events, ok


def bearer(world, session, **body):
    token = ok(world.http.post(f"/sessions/{session}/tokens", json=body), 201)["token"]
    return {"authorization": f"Bearer {token}"}


def signed_in(world, user="ann", key="acme-key", **body):
    """Return the headers of a browser that holds a user token."""
    path, headers = f"/users/{quote(user, safe='')}/tokens", {"authorization": f"Bearer {key}"}
    return {"authorization": f"Bearer {ok(world.http.post(path, json=body, headers=headers), 201)['token']}"}


@pytest.mark.store
def test_a_token_works_on_every_replica_until_it_expires(locked):
    session = locked.session()
    token, other = bearer(locked, session, expires_in="5m"), locked.replica()

    locked.clock.advance(299)
    assert other.turn(session, "Hello", headers=token)["status"] == "completed"
    locked.clock.advance(1)
    assert ok(other.post_turn(session, "Again", token), 401)["code"] == "invalid_token"


def test_revoking_ends_only_that_sessions_tokens(locked):
    tokens = {session: bearer(locked, session) for session in (locked.session(), locked.session())}

    ok(locked.http.delete(f"/sessions/{next(iter(tokens))}/tokens"), 204)

    statuses = [locked.http.get(f"/sessions/{s}", headers=token).status_code for s, token in tokens.items()]
    assert statuses == [401, 200]


def test_the_database_holds_no_usable_token_and_drops_expired_ones(locked):
    session = locked.session()
    bearer(locked, session, expires_in=1)
    locked.clock.advance(1)
    token = bearer(locked, session)["authorization"].removeprefix("Bearer wpt_")

    [row] = locked.sql("SELECT * FROM tokens")
    assert token not in repr(row)


@pytest.mark.parametrize("lifetime", [0, -1, "2d", "soon", True])
def test_a_token_cannot_be_long_lived(locked, lifetime):
    refused = locked.http.post(f"/sessions/{locked.session()}/tokens", json={"expires_in": lifetime})

    assert ok(refused, 422)["errors"][0]["field"] == "expires_in"


@pytest.mark.parametrize(
    "extra", [{"model": "claude-opus-5-5"}, {"tools": []}, {"context": {"plan": "gold"}}]
)
def test_a_token_sets_nothing_that_the_application_decides(locked, extra):
    session = locked.session()

    refused = ok(locked.post_turn(session, "Hello", bearer(locked, session), **extra), 403)

    assert refused["detail"].endswith(f"not {next(iter(extra))}.")
    assert locked.sim.requests == []


def test_a_token_can_answer_the_clients_tools(locked):
    session = locked.session(tools=[{"name": "locate"}])
    token = bearer(locked, session)
    locked.sim.script(Reply(calls=[Call("locate", id="call_1")]))
    locked.turn(session, "Where am I?", headers=token)

    locked.turn(session, tool_results=[{"id": "call_1", "content": "Oslo"}], headers=token, stream=True)

    assert locked.last.last_text == "Oslo"


def test_a_tokens_idempotency_keys_are_its_sessions_alone(locked):
    visited, other, key = locked.session(), locked.session(), {"idempotency-key": "order-1"}
    token = bearer(locked, visited) | key

    first, retried = (locked.turn(visited, "Hello", headers=token) for _ in range(2))

    assert first["id"] == retried["id"]
    assert locked.turn(other, "Another body", headers=key)["status"] == "completed"


def test_event_source_may_put_a_token_in_the_url_but_never_a_key(locked):
    session = locked.session()
    stream = f"/sessions/{session}/turns/{locked.turn(session, 'Hello')['id']}/events"
    token = bearer(locked, session)["authorization"].removeprefix("Bearer ")
    del locked.http.headers["authorization"]

    *_, (_, name, _) = events(locked.http.get(stream, params={"access_token": token}).text)

    assert name == "turn.finished"
    ok(locked.http.get(stream, params={"access_token": "acme-key"}), 401)
    ok(locked.http.get(f"/sessions/{session}/messages", params={"access_token": token}), 401)


@pytest.mark.store
def test_a_token_ends_with_the_key_that_asked_for_it(locked):
    locked.restart(
        api_keys="acme:acme-key,acme:old-key,acme:moved-key", admin_keys="ops:admin-key,ops:gone-key"
    )
    locked.http.headers["authorization"] = "Bearer acme-key"
    session, tokens = locked.session(), {}
    for key in ("acme-key", "old-key", "moved-key", "admin-key", "gone-key"):
        locked.http.headers["authorization"] = f"Bearer {key}"
        tokens[key] = bearer(locked, session)

    other = locked.replica(api_keys="acme:acme-key,rival:moved-key", admin_keys="ops:admin-key")

    def working(replica):
        return [
            key
            for key, sent in tokens.items()
            if replica.http.get(f"/sessions/{session}", headers=sent).is_success
        ]

    assert (working(locked), working(other)) == (list(tokens), ["acme-key", "admin-key"])
    locked.sql("UPDATE tokens SET issuer = NULL")  # as the last release stored them
    assert working(locked) == []


def test_a_token_is_a_browser_on_a_service_without_keys_and_ends_when_it_gets_some(world):
    session = world.session()
    token = bearer(world, session)

    assert "usage" not in world.turn(session, "Hello", headers=token)
    ok(world.replica(api_keys="default:a-key").post_turn(session, "Again", token), 401)


def test_a_token_may_discard_later_turns_but_no_effects(locked):
    session = locked.session()
    token, first = bearer(locked, session), locked.turn(session, "One")["id"]
    locked.turn(session, "Two")

    def regenerate(**body):
        return locked.http.post(f"/sessions/{session}/turns/{first}/regenerate", json=body, headers=token)

    assert "discard_later" in ok(regenerate(), 409)["detail"]
    assert ok(regenerate(discard_later=True, discard_effects=True), 403)["code"] == "token_not_allowed"
    locked.expect_break("the regeneration drops a later turn", counted=False)
    assert ok(regenerate(discard_later=True))["status"] == "completed"

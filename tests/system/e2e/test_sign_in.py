"""Users sign in with the tokens of a real OpenID Connect server."""

import time

import jwt

from app.services.jwts.keys import FETCH_SECONDS, FRESH_SECONDS
from tests.support.oidc import OidcServer
from tests.support.world import ok


def test_real_tokens_work_through_a_rotation_and_an_outage_and_bad_ones_get_401(world):
    def create(token):
        world.clock.advance(FETCH_SECONDS)
        return world.http.post("/sessions", json={}, headers={"authorization": f"Bearer {token}"})

    world.settings["api_keys"] = "acme:acme-key"
    with OidcServer() as oidc, OidcServer() as foreign:
        world.profile(toml=oidc.users_table())
        first = oidc.token("ann")
        session = ok(create(first), 201)["id"]
        assert world.turn(session, "Hello.", headers={"authorization": f"Bearer {first}"})["text"]
        stored = ok(world.http.get(f"/sessions/{session}", headers={"authorization": "Bearer acme-key"}))
        assert stored["user"] == "ann"

        for token, cause in (
            (oidc.token(exp=int(time.time()) - 10), "has expired"),
            (foreign.token(), "`iss`"),
            (foreign.token(iss=oidc.url), "signature"),
            (jwt.encode(jwt.decode(first, options={"verify_signature": False}), None, "none"), "be signed"),
            (oidc.token(aud="another-app"), "`aud`"),
        ):
            problem = ok(create(token), 401)
            assert problem["code"] == "invalid_token" and cause in problem["detail"]

        for algorithm in ("ES256", "EdDSA"):
            oidc.rotate(algorithm)
            ok(create(newest := oidc.token()), 201)

        oidc.stop()
        world.clock.advance(10 * FRESH_SECONDS)
        for token in (first, newest):
            ok(create(token), 201)
        world.restart()
        response = create(first)
        assert response.status_code == 503 and response.headers["retry-after"]
        oidc.start()
        ok(create(first), 201)

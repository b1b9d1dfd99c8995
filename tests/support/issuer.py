"""An identity provider on loopback, whose keys and failures the test controls."""

import asyncio
import json
import threading
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import JSONResponse

from tests.support.servers import Server

AUDIENCE = "support-chat"


def users_table(url, **settings):
    """Return a `[users]` table for `world.profile(toml=...)`. Its tenant is that of the fixture `locked`."""
    settings = {"tenant": "acme", "issuer": url, "audience": AUDIENCE} | settings
    return "[users]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())


class Issuer:
    """Signs tokens by the system's clock, and serves a discovery document and a key set."""

    def __init__(self, world):
        self._server = Server(world.loop, self._serve)
        self.url = self._server.url + "/"
        self.requests = []
        """The path of each request."""
        self.keys = {}
        """The private keys by id. The newest signs, and all are published."""
        self.discovery = {"issuer": self.url, "jwks_uri": self.url + "keys"}
        self.reply = None
        """A response that every request gets instead."""
        self.answers = threading.Event()
        """While this is cleared, requests hang."""
        self.answers.set()
        self._made = 0
        self.rotate()

    def rotate(self):
        self._made += 1
        self.keys[f"key-{self._made}"] = ec.generate_private_key(ec.SECP256R1())

    def users_table(self, **settings):
        return users_table(self.url, **settings)

    def token(self, sub="ann", *, key=None, headers=None, **claims):
        """Sign a token that lasts an hour. A claim that is None is left out."""
        key_id, newest = list(self.keys.items())[-1]
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": sub, "exp": time.time() + 3600} | claims
        given = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(given, key or newest, "ES256", {"kid": key_id} | (headers or {}))

    def headers(self, sub="ann", **claims):
        return {"authorization": f"Bearer {self.token(sub, **claims)}"}

    def stop(self):
        self._server.stop()

    @property
    def _serve(self):
        async def app(scope, receive, send):
            self.requests.append(scope["path"])
            while not self.answers.is_set():
                await asyncio.sleep(0.005)
            public = [
                jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": key_id}
                for key_id, key in self.keys.items()
            ]
            pages = {"/.well-known/openid-configuration": self.discovery, "/keys": {"keys": public}}
            page = JSONResponse(pages.get(scope["path"]), 200 if scope["path"] in pages else 404)
            await (self.reply or page)(scope, receive, send)

        return app

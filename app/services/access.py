"""Identifies who is calling: an admin, a tenant, or a browser that holds a token for one session."""

import hashlib
import hmac
import secrets
from typing import ClassVar

from app.errors import Problem
from app.services.core import Core
from app.settings import named_keys
from app.store import sessions, tokens
from app.store.tokens import Token
from app.store.tx import Tx
from app.values.sessions import Caller

TOKEN_PREFIX = "wpt_"


class SessionTokenCaller(Caller):
    """The holder of a session's token, who may talk in that session but not configure it."""

    is_browser: ClassVar[bool] = True
    may_approve: bool = False


class Access:
    def __init__(self, core: Core) -> None:
        self._database = core.database
        self._clock = core.clock
        self._salt = secrets.token_bytes(32)
        tenants, admins = named_keys(core.settings.api_keys), named_keys(core.settings.admin_keys)
        self._callers = {self._blinded(key): Caller(None, admin=name) for key, name in admins.items()}
        # A key that is listed as both gets the lesser power.
        self._callers |= {self._blinded(key): Caller(tenant) for key, tenant in tenants.items()}
        self.open = not self._callers
        self.keyless_caller = Caller(None, admin="local")
        """Who every request is from, if the service has no keys."""
        self._keys: dict[str | None, list[str]] = {None: [""] if self.open else []}
        """By tenant, and the admins' under None. On an open service, the empty key asks for tokens."""
        for key in admins | tenants:
            self._keys.setdefault(tenants.get(key), []).append(key)

    async def identify(self, credential: str | None, session_id: str | None) -> Caller:
        """Return a credential's caller. `session_id` is given only on the routes that take a token."""
        # A page that is developed against an open service has to meet what it will meet in production.
        if self.open and not (credential or "").startswith(TOKEN_PREFIX):
            return self.keyless_caller
        if not credential:
            raise Problem(401, "missing_key", "Send an API key in the header `Authorization: Bearer KEY`.")
        if (caller := self._callers.get(self._blinded(credential))) is not None:
            return caller
        if not credential.startswith(TOKEN_PREFIX):
            raise Problem(401, "invalid_key", "This API key is not one of the service's keys.")
        if session_id is not None:
            digest, now = _digest(credential), self._clock()
            found = await self._database.read(lambda tx: tokens.find(tx, digest, now))
            if found is not None and found.session_id == session_id and self._has_issuer(credential, found):
                return SessionTokenCaller(found.tenant, may_approve=found.may_approve)
        raise Problem(401, "invalid_token", "This token has ended, or does not open this session or route.")

    def is_key(self, credential: str) -> bool:
        return not self.open and self._blinded(credential) in self._callers

    async def issue(
        self, caller: Caller, key: str | None, session_id: str, seconds: float, *, may_approve: bool
    ) -> tuple[str, float]:
        """Return a new token for the session, and its expiry. Removing the caller's `key` also ends it."""
        token, now = TOKEN_PREFIX + secrets.token_urlsafe(32), self._clock()
        issuer = signature("" if self.open or key is None else key, token)

        def add(tx: Tx) -> None:
            tenant = sessions.get(tx, session_id, caller.tenant).tenant
            tokens.add(tx, _digest(token), Token(session_id, tenant, may_approve, issuer), now, now + seconds)

        await self._database.write(add)
        return token, now + seconds

    async def revoke(self, caller: Caller, session_id: str) -> None:
        await self._database.write(
            lambda tx: tokens.revoke(tx, sessions.get(tx, session_id, caller.tenant).id)
        )

    def _has_issuer(self, token: str, found: Token) -> bool:
        """Whether the key that asked for the token may still use its session."""
        keys = (*self._keys.get(found.tenant, ()), *self._keys[None])
        return any(hmac.compare_digest(signature(key, token), found.issuer) for key in keys)

    def _blinded(self, key: str) -> bytes:
        """Keys are looked up by a salted hash, so the time taken says nothing about how near a guess is."""
        return hashlib.blake2b(key.encode(errors="replace"), key=self._salt, digest_size=32).digest()


def signature(key: str, token: str) -> str:
    """Return a token's HMAC under a key, which ties the token to that key."""
    return hmac.new(key.encode(errors="replace"), token.encode(errors="replace"), "sha256").hexdigest()


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()

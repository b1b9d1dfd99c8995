"""Who is calling: an admin, a tenant, or a browser that holds a token for one session."""

import hashlib
import secrets
from typing import ClassVar

from app.errors import Problem
from app.services.core import Core
from app.settings import named_keys
from app.store import sessions, tokens
from app.store.tx import Tx
from app.values.sessions import Caller

TOKEN_PREFIX = "wpt_"
_LOCAL = Caller(None, admin="local")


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

    async def identify(self, credential: str | None, session_id: str | None) -> Caller:
        """`session_id` is given only on the routes that a session's token opens."""
        if self.open:
            return _LOCAL
        if not credential:
            raise Problem(401, "missing_key", "Send an API key in the header `Authorization: Bearer KEY`.")
        if (caller := self._callers.get(self._blinded(credential))) is not None:
            return caller
        if not credential.startswith(TOKEN_PREFIX):
            raise Problem(401, "invalid_key", "This API key is not one of the service's keys.")
        if session_id is not None:
            digest, now = _digest(credential), self._clock()
            found = await self._database.read(lambda tx: tokens.find(tx, digest, now))
            if found is not None and found[0] == session_id:
                return SessionTokenCaller(found[1], may_approve=found[2])
        raise Problem(401, "invalid_token", "This token has expired, or does not open this session or route.")

    def is_key(self, credential: str) -> bool:
        return not self.open and self._blinded(credential) in self._callers

    async def issue(
        self, caller: Caller, session_id: str, seconds: float, *, may_approve: bool
    ) -> tuple[str, float]:
        """A token for the session, and when it expires. Only its digest is kept."""
        token, now = TOKEN_PREFIX + secrets.token_urlsafe(32), self._clock()

        def add(tx: Tx) -> None:
            tenant = sessions.get(tx, session_id, caller.tenant).tenant
            tokens.add(tx, _digest(token), session_id, tenant, now, now + seconds, may_approve=may_approve)

        await self._database.write(add)
        return token, now + seconds

    async def revoke(self, caller: Caller, session_id: str) -> None:
        await self._database.write(
            lambda tx: tokens.revoke(tx, sessions.get(tx, session_id, caller.tenant).id)
        )

    def _blinded(self, key: str) -> bytes:
        """Keys are looked up by a salted hash, so the time taken says nothing about how near a guess is."""
        return hashlib.blake2b(key.encode(errors="replace"), key=self._salt, digest_size=32).digest()


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()

"""Sign-ins to the console, which let a browser hold a token in place of an admin key."""

import secrets

from app.errors import Problem
from app.services.access import Access, signature
from app.services.core import Core
from app.settings import named_keys
from app.store import sign_ins
from app.values.sessions import Caller

LIFETIME = 12 * 3600


class SignIns:
    """Signs admins in. A token is stored as its HMAC under their key, so removing the key revokes it."""

    def __init__(self, core: Core, access: Access) -> None:
        self._database = core.database
        self._clock = core.clock
        self._access = access
        self._keys = named_keys(core.settings.admin_keys)

    async def admin(self, key: str | None) -> Caller:
        caller = await self._access.identify(key)
        if caller.admin is None:
            raise Problem(403, "admin_only", "This is a tenant's key. The console needs an admin key.")
        return caller

    async def begin(self, key: str) -> tuple[Caller, str]:
        """Sign in with an admin key, and return the admin with the token for the browser."""
        caller = await self.admin(key)
        token, now = secrets.token_urlsafe(32), self._clock()
        await self._database.write(
            lambda tx: sign_ins.add(tx, signature(key, token), caller.admin or "", now, now + LIFETIME)
        )
        return caller, token

    async def resume(self, token: str) -> Caller | None:
        keys, now = {signature(key, token): key for key in self._keys}, self._clock()
        digest = await self._database.read(lambda tx: sign_ins.find(tx, list(keys), now))
        return None if digest is None else await self.admin(keys[digest])

    async def end(self, token: str) -> None:
        digests = [signature(key, token) for key in self._keys]
        await self._database.write(lambda tx: sign_ins.remove(tx, digests))

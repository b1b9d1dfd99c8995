"""Turns a JWT into its user and the profiles that accept it."""

import asyncio
from collections.abc import Mapping
from importlib import import_module

from app.errors import InvalidToken, Problem
from app.services.jwts import tokens
from app.services.jwts.keys import FETCH_SECONDS, IssuerKeys
from app.services.jwts.tokens import is_jwt as is_jwt
from app.services.profiles.service import Profiles
from app.values.base import Clock, Value
from app.values.profile import UsersConfig

_PROFILES_FRESH_SECONDS = 1
"""How long an edit, or another replica's refresh, may go unnoticed."""
_PROFILES_USABLE_SECONDS = 5
"""While one request reads the profiles again, the others go on with a copy that is younger than this."""
_CHECK_SECONDS = 10


class Identity(Value):
    user: str
    profiles: dict[str, UsersConfig]
    """The profiles that accept the token, in name order. There is at least one."""


class Jwts:
    def __init__(self, profiles: Profiles, environ: Mapping[str, str], clock: Clock) -> None:
        self._profiles = profiles
        self._environ = environ
        self._clock = clock
        self._in_force: dict[str, UsersConfig] = {}
        self._read_at = 0.0
        self._publications: int | None = None
        self._reading = asyncio.Lock()
        self._keys: dict[tuple[str | None, str | None], IssuerKeys] = {}
        """The keys of each issuer and `jwks_url` that a token has needed."""

    async def verify(self, credential: str) -> Identity:
        """Return whom a JWT stands for. Raises 401, or 503 if its issuer's keys have never been fetched."""
        if not (in_force := await self.in_force()):
            raise InvalidToken(
                "No usable profile takes a JWT. Give one a [users] table with an issuer, "
                "and run `warmprefix check` to see whether its files can be read."
            )
        token = tokens.read(credential, {users.issuer for users in in_force.values() if users.issuer})
        wanted = tokens.meant_for(token, in_force)
        keys = {name: self._keys_for(token.issuer, users.jwks_url) for name, users in wanted.items()}
        signers = [source for source in set(keys.values()) if await source.signed(token)]
        if signers:
            return Identity(token.user, {name: wanted[name] for name in keys if keys[name] in signers})
        if all(source.keys for source in keys.values()):
            raise InvalidToken("This token's signature does not match any known key of its issuer.")
        detail = "The keys of this token's issuer could not be fetched. The service's log says why."
        raise Problem(503, "issuer_unavailable", detail, retry_after=FETCH_SECONDS)

    async def in_force(self) -> dict[str, UsersConfig]:
        """Return the newest `[users]` of each profile that has an issuer. No session's version counts."""
        if self._is_outdated(_PROFILES_USABLE_SECONDS if self._reading.locked() else _PROFILES_FRESH_SECONDS):
            async with self._reading:
                if self._is_outdated(_PROFILES_FRESH_SECONDS):
                    await self._read_profiles()
        return self._in_force

    async def keep_fresh(self) -> None:
        """Fetch old keys again in the background, so that a withdrawn key stops working."""
        try:
            while True:
                await asyncio.sleep(_CHECK_SECONDS)
                for keys in self._keys.values():
                    keys.keep_fresh()
        finally:
            for keys in self._keys.values():
                if keys.fetching:
                    keys.fetching.cancel()

    def _keys_for(self, issuer: str, jwks_url: str | None) -> IssuerKeys:
        if (issuer, jwks_url) not in self._keys:
            self._keys[issuer, jwks_url] = IssuerKeys(issuer, jwks_url, self._environ, self._clock)
        return self._keys[issuer, jwks_url]

    def _is_outdated(self, seconds: float) -> bool:
        age = abs(self._clock() - self._read_at)
        return age >= seconds or self._publications != self._profiles.publications

    async def _read_profiles(self) -> None:
        publications, found = self._profiles.publications, {}
        for name, standing in (await self._profiles.standings()).items():
            users = (await self._profiles.version(name, standing.head.current_version)).config.users
            if users.issuer is not None:
                found[name] = users
        if found and not self._in_force:
            await asyncio.to_thread(import_module, "jwt")
        used = {(users.issuer, users.jwks_url) for users in found.values()}
        self._keys = {source: keys for source, keys in self._keys.items() if source in used}
        self._in_force, self._publications, self._read_at = found, publications, self._clock()

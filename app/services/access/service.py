"""Identifies who is calling: an admin, a tenant, or a browser with a token."""

import hashlib
import hmac
import secrets
from collections.abc import Callable, Sequence

from app.errors import InvalidField, InvalidToken, NotFound, Problem
from app.services.access.stored_keys import StoredKeys
from app.services.core import Core
from app.services.jwts.service import is_jwt
from app.settings import named_keys
from app.store import sessions, tokens
from app.store.tokens import Token
from app.store.tx import Tx
from app.values.api_keys import ID_KIND, PREFIX, digest_of_secret
from app.values.sessions import DEFAULT, Browser, Caller

_TOKEN_PREFIX = "wpt_"


class Access:
    def __init__(self, core: Core) -> None:
        self._database = core.database
        self._profiles = core.profiles
        self._jwts = core.jwts
        self._clock = core.clock
        self.stored = StoredKeys(core)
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

    async def identify(self, credential: str | None) -> Caller:
        """Return the tenant or admin whose key this is. A user token or a session token is refused.

        A stored key has only its tenant's rights, even on a service that takes anything else for a key.
        """
        if credential and self._is_own_token(credential):
            raise InvalidToken
        if self.open and not (credential and self.is_key(credential)):
            return self.keyless_caller
        if not credential:
            raise Problem(401, "missing_key", "Send an API key in the header `Authorization: Bearer KEY`.")
        if caller := self._callers.get(self._blinded(credential)):
            return caller
        if key := await self.stored.ring.with_text(credential):
            return Caller(key.tenant, key_id=key.id)
        detail = "This API key is not one of the service's keys, or it was revoked or has expired."
        raise Problem(401, "invalid_key", detail)

    def is_key(self, credential: str) -> bool:
        """Whether this is meant as a key of this service. A stored key counts even if it no longer works."""
        return credential.startswith(PREFIX) or (not self.open and self._blinded(credential) in self._callers)

    async def is_token(self, credential: str) -> bool:
        """Whether a credential is to be checked as a browser's: a token of the service's own, or a JWT.

        That holds without keys too, so that a page in development meets what it will meet in production.
        There, anything serves as a key, so a JWT counts only once a profile has an issuer.
        """
        if is_jwt(credential):
            return bool(await self._jwts.in_force()) if self.open else not self.is_key(credential)
        return self._is_own_token(credential)

    async def browsers(self, token: str) -> list[Caller]:
        """Return who holds a token, once for each profile that accepts it. Raises 401 if none does."""
        if is_jwt(token):
            identity = await self._jwts.verify(token)
            return [
                Caller(
                    users.tenant or DEFAULT, browser=Browser(identity.user, name, may_approve=users.approve)
                )
                for name, users in identity.profiles.items()
            ]
        digest, now = digest_of_secret(token), self._clock()
        found = await self._database.read(lambda tx: tokens.find(tx, digest, now))
        if found is None:
            raise InvalidToken
        key_id = found.issuer if found.issuer.startswith(f"{ID_KIND}_") else None
        if not (await self.stored.ring.with_id(key_id) if key_id else self._key_remains(token, found)):
            raise InvalidToken
        return [Caller(found.tenant, browser=found.browser, key_id=key_id)]

    async def owner_among(self, callers: Sequence[Caller], session_id: str) -> Caller:
        """Return the one of a token's `browsers` whose session this is.

        A session never changes its owner, so what a route does with it afterwards needs no further check.
        """
        if (browser := callers[0].browser) and browser.session_id is not None:
            if browser.session_id != session_id:
                raise InvalidToken
            return callers[0]
        session = None
        if session_id.isprintable():  # PostgreSQL refuses a NUL, and the route has not checked its path yet
            session = await self._database.read(lambda tx: sessions.find(tx, session_id, None))
        for caller in callers:
            if session is not None and caller.owns(session):
                return caller
        raise NotFound("session", session_id)

    async def issue_for_session(
        self, caller: Caller, key: str | None, session_id: str, seconds: float, *, may_approve: bool
    ) -> tuple[str, float]:
        """Return a new token for the session, and its expiry. Removing the caller's `key` also ends it."""

        def holder(tx: Tx) -> tuple[str, Browser]:
            session = sessions.get(tx, session_id, caller.tenant)
            return session.tenant, Browser(session.user, session.profile, session_id, may_approve)

        return await self._issue(caller, key, seconds, holder)

    async def issue_for_user(
        self, caller: Caller, key: str | None, browser: Browser, seconds: float
    ) -> tuple[str, float]:
        """Return a new token for a user, and its expiry. Removing the caller's `key` also ends it."""
        await self._profiles.default(browser.profile, caller.own_tenant, or_retired=True)
        return await self._issue(caller, key, seconds, lambda _: (caller.own_tenant, browser))

    async def revoke_for_session(self, caller: Caller, session_id: str) -> None:
        await self._database.write(
            lambda tx: tokens.revoke_for_session(tx, sessions.get(tx, session_id, caller.tenant).id)
        )

    async def revoke_for_user(self, caller: Caller, user: str) -> None:
        await self._database.write(lambda tx: tokens.revoke_for_user(tx, caller.own_tenant, user))

    async def _issue(
        self, caller: Caller, key: str | None, seconds: float, holder: Callable[[Tx], tuple[str, Browser]]
    ) -> tuple[str, float]:
        """Store a new token. `holder` gives its tenant and its rights, in the same transaction."""
        token, now = _TOKEN_PREFIX + secrets.token_urlsafe(32), self._clock()
        issuer = caller.key_id or signature("" if self.open or key is None else key, token)
        await self._database.write(
            lambda tx: tokens.add(tx, digest_of_secret(token), Token(*holder(tx), issuer), now, now + seconds)
        )
        return token, now + seconds

    def _is_own_token(self, credential: str) -> bool:
        return credential.startswith(_TOKEN_PREFIX) and not self.is_key(credential)

    def _key_remains(self, token: str, found: Token) -> bool:
        """Whether the key that asked for the token is still in the environment, as a key for its tenant."""
        keys = (*self._keys.get(found.tenant, ()), *self._keys[None])
        return any(hmac.compare_digest(signature(key, token), found.issuer) for key in keys)

    def _blinded(self, key: str) -> bytes:
        """Keys are looked up by a salted hash, so the time taken says nothing about how near a guess is."""
        return hashlib.blake2b(key.encode(errors="replace"), key=self._salt, digest_size=32).digest()


def on_profile(callers: Sequence[Caller], profile: object) -> Caller:
    """Return the one of a token's `browsers` on the profile that a request names.

    Without a name, that is the only one, or else the default profile. A name that is not among them gives
    the first, whose own profile the request is then held to.
    """
    by_profile: dict[str, Caller] = {caller.browser.profile: caller for caller in callers if caller.browser}
    if profile is not None:
        return next((caller for name, caller in by_profile.items() if name == profile), callers[0])
    if len(callers) > 1 and DEFAULT not in by_profile:
        message = f"this token opens several profiles, so name one of {', '.join(sorted(by_profile))}"
        raise InvalidField("profile", message)
    return by_profile.get(DEFAULT, callers[0])


def signature(key: str, token: str) -> str:
    """Return a token's HMAC under a key, which ties the token to that key."""
    return hmac.new(key.encode(errors="replace"), token.encode(errors="replace"), "sha256").hexdigest()

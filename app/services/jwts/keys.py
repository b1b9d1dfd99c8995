"""Holds one issuer's keys in memory, and decides when to fetch them again."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from app.services.jwts.fetching import IssuerError, discover, fetch_keys
from app.services.jwts.tokens import Token, is_signed_by
from app.values.base import Clock

if TYPE_CHECKING:
    from jwt import PyJWK

logger = logging.getLogger(__name__)

FRESH_SECONDS = 240
"""The age at which keys are fetched again, which is how a withdrawn key stops working."""
FETCH_SECONDS = 1
"""The least time between two fetches, since anyone can send a token with an unknown key."""


class IssuerKeys:
    def __init__(self, issuer: str, jwks_url: str | None, environ: Mapping[str, str], clock: Clock) -> None:
        self.keys: tuple[PyJWK, ...] = ()
        """The keys of the last fetch that gave any."""
        self.fetching: asyncio.Task[None] | None = None
        self._issuer = issuer
        self._jwks_url = jwks_url
        self._environ = environ
        self._clock = clock
        self._discovered: str | None = None
        self._failure: str | None = None
        self._fetched_at = self._tried_at = 0.0

    async def signed(self, token: Token) -> bool:
        """Tell whether the issuer signed the token. Only one that no known key signed waits for a fetch."""
        if is_signed_by(token, self.keys):
            return True
        await asyncio.shield(self._start_fetch())  # other requests wait for it too
        return is_signed_by(token, self.keys)

    def keep_fresh(self) -> None:
        """Start a fetch if the keys are old, and do not wait for it."""
        if abs(self._clock() - self._fetched_at) >= FRESH_SECONDS:
            self._discovered = None
            self._start_fetch()

    def _start_fetch(self) -> asyncio.Task[None]:
        self.fetching = self.fetching or asyncio.create_task(self._fetch())
        return self.fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(FETCH_SECONDS - abs(self._clock() - self._tried_at))
        self._tried_at = self._clock()
        try:
            url = self._jwks_url or self._discovered or await discover(self._issuer, self._environ)
            self.keys = await fetch_keys(url, self._environ)
        except IssuerError as error:
            if str(error) != self._failure:
                logger.warning("the keys of the issuer %s could not be fetched: %s", self._issuer, error)
            self._discovered, self._failure = None, str(error)
        else:
            self._discovered, self._failure, self._fetched_at = url, None, self._clock()
        finally:
            self.fetching = None

"""Keeps this replica's copy of the stored keys, so that a request needs no query to check one."""

import asyncio
import hmac
import math
import time
from contextlib import suppress
from functools import partial

from app.errors import StoreUnavailable
from app.store import api_keys
from app.store.database import Database
from app.store.tx import Tx
from app.values.api_keys import KeyCheck, digest_of_secret, id_in
from app.values.base import Clock

TRUSTED_SECONDS = 5
"""How long the copy may admit a key without having been compared with the database."""
POLL_SECONDS = 1.0
GAP_SECONDS = 0.05
"""The least time between two reads, however many unknown keys arrive."""
_PAGE = 2000


class Keyring:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._keys: dict[str, KeyCheck] = {}
        self._last: KeyCheck | None = None
        """The last change that the copy has."""
        self._read_at = -math.inf
        self._reading = asyncio.Lock()
        self._quiet_until = 0.0
        self._begun = self._ended = self._succeeded = 0
        """Reads are numbered. These are the last to have begun, to have ended, and to have ended well."""

    async def with_text(self, text: str) -> KeyCheck | None:
        """Return the working key that has this text, as `with_id` does."""
        key = await self.with_id(key_id) if (key_id := id_in(text)) else None
        return key if key and hmac.compare_digest(key.digest, digest_of_secret(text)) else None

    async def with_id(self, key_id: str) -> KeyCheck | None:
        """Return the key if it works. Raises 503 if that takes the database, and it cannot be read.

        A key that the copy lacks may just have been made on another replica, so it waits for the next read.
        """
        if key_id not in self._keys or abs(self._clock() - self._read_at) >= TRUSTED_SECONDS:
            await self._catch_up()
        return None if self.has_ended(key_id) else self._keys[key_id]

    def has_ended(self, key_id: str) -> bool:
        """Whether a key that worked is by now known to have been revoked, or has expired."""
        key = self._keys.get(key_id)
        return key is None or key.status_at(self._clock()) != "active"

    def forget(self, key_id: str) -> None:
        self._keys.pop(key_id, None)

    async def follow(self) -> None:
        while True:
            with suppress(StoreUnavailable):
                await self._catch_up()
            await asyncio.sleep(POLL_SECONDS)

    async def _catch_up(self) -> None:
        """Wait for a read that begins after this call. All who wait share that read, and its failure."""
        needed = self._begun + 1
        async with self._reading:
            if self._ended < needed:
                await asyncio.sleep(max(self._quiet_until - time.monotonic(), 0))
                self._begun += 1
                self._quiet_until = time.monotonic() + GAP_SECONDS
                with suppress(StoreUnavailable):
                    await self._read()
                    self._succeeded = self._begun
                self._ended = self._begun
        if self._succeeded < needed:
            raise StoreUnavailable

    async def _read(self) -> None:
        now, keys, last = self._clock(), self._keys, self._last
        while True:
            changed = await self._database.read(partial(_changes_after, last))
            if changed is None:
                keys, last = {}, None
                continue
            for key in changed:
                if key.status_at(now) == "active":
                    keys[key.id] = key
                else:
                    keys.pop(key.id, None)
                last = key
            if len(changed) < _PAGE:
                break
        self._keys, self._last, self._read_at = keys, last, now


def _changes_after(last: KeyCheck | None, tx: Tx) -> list[KeyCheck] | None:
    """Return a page of changes, or None if the database has lost the `last`, in a restore or a failover."""
    changed = api_keys.changed_since(tx, last.revision if last else 0, _PAGE)
    return changed if last is None or api_keys.has_change(tx, last) else None

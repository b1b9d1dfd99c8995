"""API keys that admins make while the service runs, and the form of their text."""

import hashlib
import re
import secrets
from typing import Literal

from app.values.base import Value

PREFIX = "wpk_"
ID_KIND = "key"
_FORM = re.compile(rf"{PREFIX}([0-9a-v]{{20}})_[0-9a-f]{{48}}")

Status = Literal["active", "expired", "revoked"]


class _Key(Value):
    id: str
    tenant: str
    expires_at: float | None
    revoked_at: float | None

    def status_at(self, now: float) -> Status:
        if self.revoked_at is not None:
            return "revoked"
        return "active" if self.expires_at is None or now < self.expires_at else "expired"


class ApiKey(_Key):
    """What an admin may see of a stored key."""

    name: str | None
    created_at: float
    created_by: str
    revoked_by: str | None = None


class KeyCheck(_Key):
    """What a replica needs to check a stored key, as of the change with the number `revision`."""

    digest: str
    revision: int


def new_text(key_id: str) -> str:
    """Return a new key's text. It holds the id, so that whoever finds a leaked key can revoke it."""
    return f"{PREFIX}{key_id.partition('_')[2]}_{secrets.token_hex(24)}"


def id_in(text: str) -> str | None:
    """Return the id in a key's text, or None if the text does not have a stored key's form."""
    found = _FORM.fullmatch(text)
    return f"{ID_KIND}_{found[1]}" if found else None


def digest_of_secret(text: str) -> str:
    """Return the digest by which a key or a token is stored. Both are random, so it needs no salt."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()

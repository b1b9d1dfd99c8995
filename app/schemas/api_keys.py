"""The keys that admins make for tenants."""

from datetime import datetime
from typing import Annotated, Self

from msgspec.structs import asdict
from pydantic import BeforeValidator, Field

from app.schemas.common import Body, Duration, Name
from app.values.api_keys import ApiKey, Status
from app.values.replies import Out

# As in WARMPREFIX_API_KEYS, a space that was pasted with a name makes no other tenant.
_Trimmed = Annotated[Name, BeforeValidator(lambda text: text.strip() if isinstance(text, str) else text)]


class KeyIn(Body):
    tenant: _Trimmed = Field(description="Whose key it is. A new name makes a new tenant.")
    name: _Trimmed | None = Field(default=None, description="A label for admins. It need not be unique.")
    expires_in: Duration | None = Field(
        default=None, description='Seconds, or a duration such as "90d". Without it, the key does not expire.'
    )


class KeyOut(Out):
    id: str
    tenant: str
    name: str | None
    status: Status
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    revoked_at: datetime | None
    revoked_by: str | None

    @classmethod
    def of(cls, stored: ApiKey, now: float, **more: str) -> Self:
        return cls.model_validate(asdict(stored) | {"status": stored.status_at(now)} | more)


class NewKeyOut(KeyOut):
    key: str = Field(description="Shown only here. Send it as `Authorization: Bearer`.")

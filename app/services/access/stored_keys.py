"""Makes, lists and revokes tenants' keys."""

from app.errors import Conflict, InvalidField, NotFound, StartupError
from app.services.access.keyring import Keyring
from app.services.core import Core
from app.store import api_keys
from app.store.tx import Tx
from app.values.api_keys import ID_KIND, PREFIX, ApiKey, digest_of_secret, id_in, new_text
from app.values.base import new_id
from app.values.sessions import Caller


class StoredKeys:
    def __init__(self, core: Core) -> None:
        self._database = core.database
        self._clock = core.clock
        self.ring = Keyring(core.database, core.clock)
        self.required = core.settings.has_keys
        """Whether the service asks its callers for a key. One that does not makes none."""
        if self.required:
            core.background.append(self.ring.follow)

    def refuse_to_stand_open(self) -> None:
        """Raise if the service has no keys while stored ones work, since it would only seem to be locked."""
        if not self.required and self._database.read_now(lambda tx: api_keys.any_working(tx, self._clock())):
            raise StartupError(
                "The database has tenants' keys, but WARMPREFIX_ADMIN_KEYS is not set, so everyone would be "
                "let in as an admin. Set it, or first revoke the keys in `warmprefix keys list`."
            )

    async def create(
        self, admin: Caller, tenant: str, name: str | None, seconds: float | None
    ) -> tuple[ApiKey, str]:
        """Store a new key's digest, and return the key with its text, which cannot be read again."""
        if not self.required:
            raise Conflict(
                "service_is_open",
                "WARMPREFIX_ADMIN_KEYS is not set, so the service lets everyone in and a key would protect "
                "nothing. Set it, for the service and for a command without --url, and then make the key.",
            )
        if admin.tenant not in (None, tenant):
            raise InvalidField("tenant", "differs from the tenant in the query")
        for field, label in (("tenant", tenant), ("name", name or "")):
            if PREFIX in label:
                raise InvalidField(field, "holds a key's secret text, which would be stored and listed")
        now = self._clock()
        key = ApiKey(
            id=new_id(ID_KIND),
            tenant=tenant,
            name=name,
            created_at=now,
            created_by=admin.admin or "",
            expires_at=None if seconds is None else now + seconds,
            revoked_at=None,
        )
        text = new_text(key.id)
        await self._database.write(lambda tx: api_keys.add(tx, key, digest_of_secret(text)))
        return key, text

    async def page(self, admin: Caller, before: str | None, limit: int, *, revoked: bool) -> list[ApiKey]:
        return await self._database.read(
            lambda tx: api_keys.page(tx, admin.tenant, before, limit, revoked=revoked)
        )

    async def get(self, admin: Caller, key_id: str) -> ApiKey:
        return await self._database.read(lambda tx: _get(tx, admin, key_id))

    async def revoke(self, admin: Caller, key_id: str) -> None:
        """Stop a key and its tokens: here at once, and on each other replica at its next read."""
        now = self._clock()
        await self._database.write(
            lambda tx: api_keys.revoke(tx, _get(tx, admin, key_id).id, admin.admin or "", now)
        )
        self.ring.forget(key_id)


def _get(tx: Tx, admin: Caller, key_id: str) -> ApiKey:
    if PREFIX in key_id:  # a 404 would quote it
        advice = f"its id is {own}" if (own := id_in(key_id)) else "its id begins with key_"
        raise InvalidField("key_id", f"this is a key's secret text; {advice}")
    if (key := api_keys.find(tx, key_id, admin.tenant)) is None:
        raise NotFound("key", key_id)
    return key

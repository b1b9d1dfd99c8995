"""Users' data: export, import and erasure."""

from app.errors import Invalid
from app.services.core import Core
from app.services.data import exports
from app.services.data.erasure import Eraser
from app.services.data.imports import Importer
from app.services.learning import Learning
from app.settings import named_keys
from app.values.export import SessionExport
from app.values.sessions import Caller, Session


class UserData:
    def __init__(self, core: Core, learning: Learning) -> None:
        self._memories = learning.memories
        self._database = core.database
        self._has_tenants = bool(named_keys(core.settings.api_keys))
        self._importer = Importer(core)
        self.eraser = Eraser(core)

    async def export(self, caller: Caller, session_id: str) -> SessionExport:
        return await self._database.read(lambda tx: exports.export(tx, caller, session_id))

    async def load(self, caller: Caller, document: SessionExport) -> Session:
        """Import a session. The document's tenant counts only for an admin who has chosen none."""
        return await self._importer.load(caller.replace(tenant=caller.tenant or document.tenant), document)

    async def erase_user(self, caller: Caller, user: str) -> None:
        """Erase a user. An admin must name the tenant, since one name may be two people in two tenants."""
        if caller.tenant is None and self._has_tenants:
            raise Invalid("tenant_required", "tenant: say whose user this is, with ?tenant=NAME.")
        await self._memories.erase_user(caller.own_tenant, user)  # first, while plugins can be told what goes
        await self.eraser.erase_user(caller.own_tenant, user)

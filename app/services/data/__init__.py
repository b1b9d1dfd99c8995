"""Users' data: export, import and erasure."""

from app.services.core import Core
from app.services.data import exports
from app.services.data.erasure import Eraser
from app.services.data.imports import Importer
from app.values.export import SessionExport
from app.values.sessions import Caller, Session


class UserData:
    def __init__(self, core: Core) -> None:
        self._database = core.database
        self._importer = Importer(core)
        self.eraser = Eraser(core)

    async def export(self, caller: Caller, session_id: str) -> SessionExport:
        return await self._database.read(lambda tx: exports.export(tx, caller, session_id))

    async def load(self, caller: Caller, document: SessionExport) -> Session:
        return await self._importer.load(caller, document)

    async def erase_user(self, caller: Caller, user: str) -> None:
        """Never across tenants, where one name may be different people."""
        await self.eraser.erase_user(caller.own_tenant, user)

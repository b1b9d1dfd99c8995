"""Reports on the ledger: tokens, dollars, breaks, and the saving against no cache."""

from app.errors import Invalid
from app.services.core import Core
from app.store import usage
from app.store.tx import Tx
from app.values.usage import UsageQuery, UsageReport


class Ledger:
    def __init__(self, core: Core) -> None:
        self._database = core.database

    async def report(self, query: UsageQuery, offset: int = 0, limit: int = 1000) -> UsageReport:
        """A page of the groups, and the total over all of them."""
        if query.since is not None and query.until is not None and query.until <= query.since:
            raise Invalid("invalid_request", "until: must be later than since.")

        def read(tx: Tx) -> UsageReport:
            return UsageReport(
                usage.sums(tx, query, offset, limit), usage.sums(tx, query.but(group_by=()))[0]
            )

        return await self._database.read(read)

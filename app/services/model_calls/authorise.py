"""Decides whether a finished request may go to the provider. Every way in asks here."""

from collections.abc import Iterable

from app.errors import Problem
from app.services.model_calls.targets import Targets
from app.services.profiles.service import check_tenant
from app.store import calls
from app.store.database import Database
from app.values.base import Clock
from app.values.calls import Purpose
from app.values.profile import Version


class Authoriser:
    def __init__(self, database: Database, targets: Targets, clock: Clock) -> None:
        self._database = database
        self._targets = targets
        self._clock = clock

    async def authorise(
        self, version: Version, tenant: str, lineage: str, purpose: Purpose | None, models: Iterable[str] = ()
    ) -> None:
        """Raise a Problem unless the profile's newest `version` allows the request.

        `models` are those that the client wrote into it. A stored session has none, since its model was
        checked when it was chosen. A request with no `purpose`, such as a token count, costs nothing.
        """
        check_tenant(version, tenant)
        for model in models:
            self._targets.check_model(version.config, self._targets.provider(version.config).kind, model)
        if purpose is not None:
            await self._check_budget(version, tenant, lineage)

    async def _check_budget(self, version: Version, tenant: str, lineage: str) -> None:
        budget = version.config.budget
        if budget.session_usd is None and budget.daily_usd is None:
            return
        now = self._clock()
        by_session, today = await self._database.read(
            lambda tx: calls.spent(tx, tenant, version.profile, lineage, now)
        )
        if budget.session_usd is not None and by_session >= budget.session_usd:
            detail = f"This session and its forks have spent their ${budget.session_usd:g}. Start a new one."
            raise Problem(402, "budget_exceeded", detail)
        if budget.daily_usd is not None and today >= budget.daily_usd:
            detail = f"Today's budget of ${budget.daily_usd:g} is spent. It starts again at midnight UTC."
            raise Problem(402, "budget_exceeded", detail, retry_after=86_400 - now % 86_400)

"""Decides whether a finished request may go to the provider. Every way in asks here."""

from collections.abc import Sequence

from app.errors import Invalid
from app.services.model_calls.parity import Comparison
from app.services.model_calls.pricing import priced
from app.services.model_calls.reservations import Reservations
from app.services.model_calls.settle import Answer, ModelCall, dearest_usage, settle
from app.services.model_calls.targets import Target, Targets
from app.services.profiles.service import check_tenant
from app.services.runtime.rates import Rates, on_tenant
from app.store.database import Database
from app.values.base import dumps_text, new_id
from app.values.budgets import caps_on, person_in
from app.values.profile import Version
from app.values.sessions import Session

_MAX_PRICED_MODELS = 32


class Authoriser:
    def __init__(
        self, targets: Targets, reservations: Reservations, rates: Rates, database: Database
    ) -> None:
        self._rates = rates
        self._database = database
        self._targets = targets
        self._reservations = reservations

    async def check_request(
        self, version: Version, target: Target, models: Sequence[str], *, billed: bool
    ) -> None:
        """Raise a Problem unless the profile's newest `version` allows the models that a client names.

        The first of them is the `target`'s. A stored session names none, since its model was checked when it
        was chosen.
        """
        config = version.config
        for model in models:
            self._targets.check_model(config, target.provider.kind, model)
        if billed and config.budget.has_caps:
            if len(models) > _MAX_PRICED_MODELS:
                detail = f"Under a budget, a request may name at most {_MAX_PRICED_MODELS} models."
                raise Invalid("model_not_allowed", detail)
            check_price(target)
            for model in models[1:]:
                check_price(await self._targets.describe(config, config, target.provider.kind, model))

    async def admit(self, version: Version, tenant: str) -> None:
        """Count a relayed request under its tenant's rate, or raise 429.

        A turn is counted by the transaction that claims it, so that one which is refused leaves no trace.
        """
        if rates := on_tenant(version.config.limits, tenant, version.profile):
            request_id = new_id("req")
            await self._database.write(lambda tx: self._rates.admit(tx, rates, request_id))

    async def check_unspent(self, version: Version, session: Session, now: float) -> None:
        """Raise 402 if one of the session's caps is spent, so that a stream need not begin to say so."""
        budget, person = version.config.budget, person_in(session)
        if caps := caps_on(budget, session.tenant, session.profile, session.lineage, person, now):
            await self._reservations.check_unspent(caps, session.profile, now)

    async def authorise(self, call: ModelCall, comparison: Comparison | None) -> None:
        """Raise a Problem unless the call may begin, and reserve the most that its input can cost.

        However this ends, the call must then be given to the `Ledger`, to be booked or released.
        """
        check_tenant(call.version, call.tenant)
        if not (caps := call.caps):
            return
        check_price(call.target)
        most = dearest_usage(call, comparison)
        if_lost = settle(call, Answer(failed=True), comparison).entry
        await self._reservations.reserve(caps, priced(most, call.target)[0].cost_usd or 0, if_lost)


def check_price(target: Target, limited: str = "This profile has a budget") -> None:
    if target.rates is None:
        raise Invalid(
            "model_not_priced",
            f"{limited}, and no price is known for the model {target.model!r}. "
            "Add these lines to its profile.toml, with its real prices in dollars per million tokens. "
            "For a fallback, name the table [fallback.prices].\n"
            f"[model_prices.{dumps_text(target.model)}]\ninput = 3.0\noutput = 15.0",
        )

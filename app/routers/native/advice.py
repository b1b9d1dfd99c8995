"""Advice on idle time."""

from app.routers.http.deps import AdminDep, Filter, ServicesDep
from app.routers.http.routing import api_router
from app.values.idle import AdviceOut
from app.values.sessions import DEFAULT

router = api_router("usage")


@router.get("/advice")
async def get_advice(services: ServicesDep, admin: AdminDep, profile: Filter = None) -> AdviceOut:
    """Compare what each idle policy would have cost on a profile's recent traffic, over all tenants."""
    return await services.advisor.on_ledger(profile or DEFAULT)

"""Refreshes, and the profiles and versions that they roll out."""

from app.routers.http.deps import PAGE, AdminDep, Cursor, Filter, Id, Limit, ServicesDep, numeric
from app.routers.http.routing import api_router
from app.schemas.common import Page, page_of
from app.schemas.refresh import ProfileOut, RefreshIn, RefreshOut, RolloutDetailOut, RolloutOut, VersionOut

router = api_router("refresh")


@router.post("/refresh")
async def refresh(services: ServicesDep, admin: AdminDep, body: RefreshIn | None = None) -> RefreshOut:
    """Publish a profile's files, or name an older version, and roll it out to live sessions."""
    return RefreshOut.model_validate(await services.refreshes.refresh(admin, (body or RefreshIn()).request()))


@router.get("/refresh", response_model=Page[RolloutOut])
async def list_refreshes(
    services: ServicesDep, admin: AdminDep, profile: Filter = None, limit: Limit = 20, cursor: Cursor = None
) -> object:
    """Newest first."""
    found = await services.refreshes.progress.page(profile, numeric(cursor), limit + 1)
    return page_of(found, limit, RolloutOut.model_validate, lambda rollout: rollout.epoch)


@router.get("/refresh/{epoch}")
async def get_refresh(epoch: int, services: ServicesDep, admin: AdminDep) -> RolloutDetailOut:
    """Who asked, what changed, how far it has come, and its cost beside the estimate."""
    return RolloutDetailOut.model_validate(await services.refreshes.progress.of(epoch))


@router.get("/profiles", response_model=Page[ProfileOut])
async def list_profiles(
    services: ServicesDep, admin: AdminDep, limit: Limit = PAGE, cursor: Cursor = None
) -> object:
    """In name order."""
    found = [each for each in await services.refreshes.catalogue.profiles() if each.name > (cursor or "")]
    return page_of(found, limit, ProfileOut.model_validate, lambda profile: profile.name)


@router.get("/profiles/{name}/versions", response_model=Page[VersionOut])
async def list_versions(
    name: Id, services: ServicesDep, admin: AdminDep, limit: Limit = PAGE, cursor: Cursor = None
) -> object:
    """Newest first. Any of them can be named in a refresh."""
    skipped = numeric(cursor) or 0
    found = (await services.refreshes.catalogue.versions(name))[skipped:]
    return page_of(found, limit, VersionOut.model_validate, lambda version: skipped + limit)

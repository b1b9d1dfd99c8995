"""Refreshes, and the profiles and versions that they roll out."""

from app.routers.http.deps import (
    PAGE,
    AdminDep,
    Cursor,
    Filter,
    Id,
    IdempotencyKey,
    Limit,
    ServicesDep,
    numeric,
)
from app.routers.http.routing import api_router
from app.schemas.common import Page, page_of
from app.schemas.refresh import PushIn, RefreshIn, RollbackIn
from app.values.rollouts import ProfileOut, RefreshOut, RolloutDetailOut, RolloutOut, SourceOut, VersionOut

router = api_router("refresh")


@router.post("/refresh")
async def refresh(
    services: ServicesDep,
    admin: AdminDep,
    body: RefreshIn | None = None,
    idempotency_key: IdempotencyKey = None,
) -> RefreshOut:
    """Publish a profile's files, or name an older version, and roll it out: at once, or in guarded steps."""
    return await services.guarded.refresh(admin, (body or RefreshIn()).request(idempotency_key))


@router.get("/refresh", response_model=Page[RolloutOut])
async def list_refreshes(
    services: ServicesDep, admin: AdminDep, profile: Filter = None, limit: Limit = 20, cursor: Cursor = None
) -> object:
    """List refreshes, newest first."""
    found = await services.refreshes.progress.page(profile, numeric(cursor), limit + 1)
    return page_of(found, limit, RolloutOut.model_validate, lambda rollout: rollout.epoch)


@router.get("/refresh/{epoch}")
async def get_refresh(epoch: int, services: ServicesDep, admin: AdminDep) -> RolloutDetailOut:
    """Get a refresh: who asked for it, what changed, its progress and cost, and how the versions compare."""
    return await services.refreshes.progress.of(epoch)


@router.post("/refresh/{epoch}/rollback")
async def roll_back(
    epoch: int, services: ServicesDep, admin: AdminDep, body: RollbackIn | None = None
) -> RefreshOut:
    """Withdraw a canary or the last refresh for everyone. Only the sessions that have it move."""
    return await services.refreshes.rollback(admin, epoch, (body or RollbackIn()).request())


@router.get("/profiles", response_model=Page[ProfileOut])
async def list_profiles(
    services: ServicesDep, admin: AdminDep, retired: bool = False, limit: Limit = PAGE, cursor: Cursor = None
) -> object:
    """List profiles in name order. With `retired`, the retired ones are included."""
    listed = await services.refreshes.catalogue.profiles(retired=retired)
    found = [each for each in listed if each.name > (cursor or "")]
    return page_of(found, limit, ProfileOut.model_validate, lambda profile: profile.name)


@router.put("/profiles/{name}")
async def push_profile(name: Id, body: PushIn, services: ServicesDep, admin: AdminDep) -> SourceOut:
    """Make these files the profile's source, on every replica. A refresh then rolls them out."""
    return await services.refreshes.pushes.push(name, body.files)


@router.post("/profiles/{name}/use-folder")
async def use_folder(name: Id, services: ServicesDep, admin: AdminDep) -> SourceOut:
    """Hand a pushed or retired profile back to its folder on the replica that answers."""
    return await services.refreshes.pushes.use_folder(name)


@router.delete("/profiles/{name}", status_code=204)
async def retire_profile(name: Id, services: ServicesDep, admin: AdminDep) -> None:
    """Retire a profile, so that it starts no session and relays nothing. Its sessions go on, unerased."""
    await services.refreshes.pushes.retire(name)


@router.get("/profiles/{name}/versions", response_model=Page[VersionOut])
async def list_versions(
    name: Id, services: ServicesDep, admin: AdminDep, limit: Limit = PAGE, cursor: Cursor = None
) -> object:
    """List a profile's versions, newest first. A refresh can name any of them."""
    skipped = numeric(cursor) or 0
    found = (await services.refreshes.catalogue.versions(name))[skipped:]
    return page_of(found, limit, VersionOut.model_validate, lambda version: skipped + limit)

"""Rehearsals, which try a version on real past turns."""

from app.routers.http.deps import AdminDep, Cursor, Filter, Id, Limit, ServicesDep
from app.routers.http.routing import api_router
from app.schemas.common import Page, page_of
from app.schemas.rehearsals import RehearsalIn
from app.values.rehearsals import RehearsalDetailOut, RehearsalOut

router = api_router("rehearsals")


@router.post("/rehearsals", status_code=202)
async def rehearse(
    services: ServicesDep, admin: AdminDep, body: RehearsalIn | None = None
) -> RehearsalDetailOut:
    """Start to replay a sample of real turns against a version. No tool runs, and no session changes."""
    return await services.rehearsals.start(admin, (body or RehearsalIn()).request())


@router.get("/rehearsals", response_model=Page[RehearsalOut])
async def list_rehearsals(
    services: ServicesDep, admin: AdminDep, profile: Filter = None, limit: Limit = 20, cursor: Cursor = None
) -> object:
    """List rehearsals without their pairs, newest first."""
    found = await services.rehearsals.page(profile, cursor, limit + 1)
    return page_of(found, limit, RehearsalOut.model_validate, lambda rehearsal: rehearsal.id)


@router.get("/rehearsals/{rehearsal_id}")
async def get_rehearsal(rehearsal_id: Id, services: ServicesDep, admin: AdminDep) -> RehearsalDetailOut:
    """Get a rehearsal: its progress, the old and the new replies side by side, their sums and its verdict."""
    return await services.rehearsals.get(rehearsal_id)

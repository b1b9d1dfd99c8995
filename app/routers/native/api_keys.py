"""Tenants' keys, which admins make and revoke while the service runs."""

from fastapi import Response

from app.routers.http.deps import PAGE, AdminDep, Cursor, Id, Limit, ServicesDep
from app.routers.http.routing import api_router
from app.schemas.api_keys import KeyIn, KeyOut, NewKeyOut
from app.schemas.common import Page, page_of

router = api_router("keys")


@router.post("/keys", status_code=201)
async def create_key(body: KeyIn, services: ServicesDep, admin: AdminDep, response: Response) -> NewKeyOut:
    """Make a key for a tenant. It works on every replica at once, and only this reply shows it."""
    response.headers["Cache-Control"] = "no-store"
    made, text = await services.access.stored.create(admin, body.tenant, body.name, body.expires_in)
    return NewKeyOut.of(made, made.created_at, key=text)


@router.get("/keys", response_model=Page[KeyOut])
async def list_keys(
    services: ServicesDep, admin: AdminDep, revoked: bool = False, limit: Limit = PAGE, cursor: Cursor = None
) -> object:
    """List the stored keys, newest first. With `revoked`, the revoked ones are included."""
    found = await services.access.stored.page(admin, cursor, limit + 1, revoked=revoked)
    return page_of(found, limit, lambda key: KeyOut.of(key, services.clock()), lambda key: key.id)


@router.delete("/keys/{key_id}", status_code=204)
async def revoke_key(key_id: Id, services: ServicesDep, admin: AdminDep) -> None:
    """Revoke a key and its tokens, on every replica within 5 seconds. Doing it twice is harmless."""
    await services.access.stored.revoke(admin, key_id)

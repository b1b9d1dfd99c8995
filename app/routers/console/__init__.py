"""The console: pages for admins, rendered on the server."""

from fastapi import APIRouter

from app.routers.console import entrance, overview, refresh, sessions

router = APIRouter(include_in_schema=False)
for _pages in (overview, sessions, refresh, entrance):
    router.include_router(_pages.router)

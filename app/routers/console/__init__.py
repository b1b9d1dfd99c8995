"""The console: pages for admins, rendered on the server."""

from fastapi import APIRouter

from app.routers.console import entrance, overview, refresh, sessions

router = APIRouter()
router.routes += [route for pages in (overview, sessions, refresh, entrance) for route in pages.router.routes]

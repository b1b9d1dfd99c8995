"""The console: pages for admins, rendered on the server."""

from app.routers.console import entrance, overview, refresh, sessions

PAGES = (overview, sessions, refresh, entrance)

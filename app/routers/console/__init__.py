"""The console: pages for admins, rendered on the server."""

from app.routers.console import entrance, overview, refresh, sessions, usage

PAGES = (overview, sessions, usage, refresh, entrance)

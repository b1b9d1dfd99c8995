"""The console: pages for admins, rendered on the server."""

from app.routers.console import api_keys, entrance, overview, profiles, refresh, rehearsals, sessions, usage

PAGES = (overview, sessions, usage, profiles, refresh, rehearsals, api_keys, entrance)

"""Plugins: installed packages that add hooks, prompt sections, context and tools."""

from importlib.metadata import entry_points

from app.services.core import Core
from app.services.learning import Learning

GROUP = "warmprefix"
"""The group of entry points, and pluggy's project name."""


class Plugins:
    def __init__(self, core: Core, learning: Learning) -> None:
        # Found now and not in the background, because profiles are checked against their names.
        if found := entry_points(group=GROUP):
            from app.services.plugins.installed import Installed

            self._installed = Installed(core, learning, found)

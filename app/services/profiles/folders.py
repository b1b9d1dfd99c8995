"""Reads this machine's profile folders."""

import logging
import socket
from collections.abc import Collection, Hashable
from pathlib import Path

from app.services.profiles.files.layout import fingerprint, profile_names
from app.services.profiles.files.reader import read_profile
from app.store import sources
from app.values.base import Value
from app.values.profile import ProfileFiles

logger = logging.getLogger(__name__)


class FolderContent(Value):
    files: ProfileFiles
    digest: str


class Folders:
    """The profile folders of one home. The methods read the disk, so call them in a thread."""

    def __init__(self, home: Path, known_toolsets: Collection[str]) -> None:
        self.id = f"{socket.gethostname()}:{home.resolve().as_uri()}"
        self._home = home
        self._known_toolsets = known_toolsets
        self._read: dict[str, tuple[Hashable, FolderContent]] = {}

    def names(self) -> list[str]:
        return profile_names(self._home)

    def read(self, profile: str) -> FolderContent:
        signature = fingerprint(self._home, profile)
        known = self._read.get(profile)
        if known is not None and signature is not None and known[0] == signature:
            return known[1]
        files = read_profile(self._home, profile, self._known_toolsets)
        if known is None or known[1].files.warnings != files.warnings:
            for warning in files.warnings:
                logger.warning("%s", warning)
        content = FolderContent(files, sources.digest_of(files))
        self._read[profile] = (signature, content)
        return content


def half_saved(before: ProfileFiles, now: ProfileFiles) -> str | None:
    """Return the sign, if any, that an editor is in the middle of saving the files."""
    if before.config.model_fields_set and not now.config.model_fields_set:
        return "profile.toml has lost all its settings"
    if before.config.provider is not None and now.config.provider is None:
        return "profile.toml has lost its [provider]"
    if before.soul and not now.soul:
        return "SOUL.md is empty or missing"
    return next((f"{path} is empty" for path in now.blank if path in before.context), None)

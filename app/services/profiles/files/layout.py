"""Finds which files of a folder make up a profile. Nothing here opens a file."""

import re
import time
import unicodedata
from collections import deque
from collections.abc import Hashable, Iterator
from pathlib import Path

from app.errors import BrokenProfile, NotFound

_PROFILE_NAME = re.compile(r"\w[\w .-]{0,63}")
_STRAY = re.compile(
    r"""
    [.\#].* | ~\$.* | .*~ | .*\.(bak|old|orig|rej|save|sw[a-p]|temp|tmp) | .*:zone\.identifier
    | thumbs\.db | desktop\.ini | __macosx | __pycache__ | node_modules | lost\+found
    | .*\ -\ copy(\ \(\d+\))?(\.\w+)? | .*conflicted\ copy.* | .*\.sync-conflict-.*
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
# FAT keeps times to two seconds, so a second write within them can leave the same mtime.
_SETTLED_NS = 2_000_000_000


def is_profile_name(name: str) -> bool:
    return bool(_PROFILE_NAME.fullmatch(name)) and not is_stray(name)


def is_stray(name: str) -> bool:
    return bool(_STRAY.fullmatch(name))


def profile_names(home: Path) -> list[str]:
    try:
        folders = list((home / "profiles").iterdir())
        return sorted(path.name for path in folders if is_profile_name(path.name) and path.is_dir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise BrokenProfile("profiles", unreadable(error)) from None


def unreadable(error: OSError) -> str:
    return f"cannot be read: {error.strerror}."


def fold(name: str) -> str:
    """Return one spelling for all the names that some file system treats as equal."""
    return unicodedata.normalize("NFC", name).lower()


class Layout:
    """The files of one profile, found in whatever letter case they have."""

    def __init__(self, home: Path, name: str) -> None:
        # Looked up in the listing, so that a file system that ignores case finds no second spelling.
        if name not in profile_names(home):
            raise NotFound("profile", name)
        self.home = home
        self.warnings: list[str] = []
        self.context: dict[str, Path] = {}
        self.skills: dict[Path, dict[str, Path]] = {}
        """Each SKILL.md, with its supporting files by their path in its folder."""
        try:
            self._find(home / "profiles" / name)
        except OSError as error:
            raise BrokenProfile(self.label(Path(error.filename)), unreadable(error)) from None

    def label(self, path: Path) -> str:
        return path.relative_to(self.home).as_posix().encode(errors="replace").decode()

    def warn(self, path: Path, text: str) -> None:
        self.warnings.append(f"{self.label(path)}: {text}")

    def paths(self) -> Iterator[Path]:
        yield from filter(None, (self.config, self.soul, *self.context.values()))
        for skill, files in self.skills.items():
            yield from (skill, *files.values())

    def _find(self, folder: Path) -> None:
        entries = self._entries(folder)
        self.config = entries.get("profile.toml")
        self.soul = entries.get("soul.md")
        if "agents.md" in entries:
            self.context["AGENTS.md"] = entries["agents.md"]
        for meant in ("profile.toml", "SOUL.md", "AGENTS.md"):
            self._warn_of_misnamed(entries, meant)
        if "context" in entries:
            self._find_context(entries["context"])
        if "skills" in entries:
            self._find_skills(entries["skills"])

    def _warn_of_misnamed(self, entries: dict[str, Path], meant: str) -> None:
        if meant.lower() not in entries:
            for name, path in entries.items():
                if name.split(".")[0] == meant.lower().split(".")[0]:
                    self.warn(path, f"is not read. Rename it to {meant}.")

    def _find_context(self, folder: Path) -> None:
        for name, path in self._entries(folder).items():
            if name.endswith(".md"):
                self.context[f"context/{name}"] = path
            else:
                self.warn(path, "is not read: only .md files directly in context/ are.")

    def _find_skills(self, root: Path) -> None:
        """Find skills at any depth, shallowest first, since collections sort them into subfolders."""
        tops = list(self._entries(root).values())
        waiting, seen, with_skill = deque((top, top) for top in tops), {root.resolve()}, set()
        while waiting:
            top, folder = waiting.popleft()
            try:
                if not folder.is_dir() or folder.resolve() in seen:
                    continue
                entries = self._entries(folder)
                if "skill.md" in entries:
                    with_skill.add(top)
                    self._add_skill(entries["skill.md"])
                else:
                    seen.add(folder.resolve())
                    waiting += ((top, path) for path in entries.values())
            except OSError as error:
                self.warn(folder, f"is skipped, because it {unreadable(error)}")
            except BrokenProfile as problem:
                self.warn(folder, f"is skipped. {problem.detail}")
        for top in tops:
            if top not in with_skill and not fold(top.name).startswith(("readme", "license")):
                self.warn(top, "is not read: a skill is a folder with a SKILL.md.")

    def _add_skill(self, skill: Path) -> None:
        folder = skill.parent
        self.skills[skill] = {
            unicodedata.normalize("NFC", path.relative_to(folder).as_posix()): path
            for path in self._walk(folder, folder.resolve(), {folder.resolve()})
            if path != skill
        }

    def _walk(self, folder: Path, root: Path, seen: set[Path]) -> Iterator[Path]:
        for path in self._entries(folder).values():
            if not path.exists():
                self.warn(path, "is skipped: it is a link that leads nowhere.")
            elif path.is_symlink() and not path.resolve().is_relative_to(root):
                self.warn(path, "is skipped: it is a link that leaves the skill's folder.")
            elif not path.is_dir():
                yield path
            elif (target := path.resolve()) not in seen:
                yield from self._walk(path, root, seen | {target})

    def _entries(self, folder: Path) -> dict[str, Path]:
        """Return what a folder holds, keyed and sorted by folded name."""
        entries: dict[str, Path] = {}
        for path in sorted(folder.iterdir()):
            if is_stray(path.name):
                continue
            if re.search(r"[\x00-\x1f\ud800-\udfff]", path.name):
                self.warn(folder, f"{path.name!a} is skipped: its name is not printable UTF-8.")
            elif (twin := entries.setdefault(fold(path.name), path)) is not path:
                cause = f"differs from {twin.name} only in letter case. Remove or rename one of them."
                raise BrokenProfile(self.label(path), cause)
        return dict(sorted(entries.items()))


def fingerprint(home: Path, name: str) -> Hashable | None:
    """Return a value that changes whenever the profile's files do, or None if only reading can tell."""
    now = time.time_ns()
    try:
        stats = [(str(path), path.stat()) for path in Layout(home, name).paths()]
    except (NotFound, BrokenProfile, OSError):
        return None
    if any(abs(now - stat.st_mtime_ns) < _SETTLED_NS for _, stat in stats):
        return None
    # The inode and ctime give away a copy that kept the old size and mtime.
    return tuple(
        (path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats
    )

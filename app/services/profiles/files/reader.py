"""Reads a profile's files into one value."""

import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from app.errors import BrokenProfile, Invalid
from app.services.profiles.files.config import parse_config
from app.services.profiles.files.layout import Layout, unreadable
from app.services.profiles.files.skills import MAX_FILE_BYTES, MAX_FILES, check_skill_path, skill_from
from app.services.profiles.files.text import (
    CONFIRMED,
    BinaryFile,
    FileError,
    decode,
    guess_notice,
    without_leading_blank_lines,
)
from app.values.profile import ProfileConfig, ProfileFiles, Skill

_MAX_BYTES = 4 * 1024 * 1024
_TEXT_SUFFIXES = (".md", ".txt")
"""A skill's binary files are skipped silently, unless they have one of these suffixes."""


def read_profile(home: Path, name: str, known_toolsets: Collection[str] = ()) -> ProfileFiles:
    """Read a profile's folder. `known_toolsets` are those of plugins. Raises NotFound or BrokenProfile."""
    layout = Layout(home, name)
    config, blank = ProfileConfig(), []
    if layout.config:
        with _errors_in(layout, layout.config):
            text = _text(layout, layout.config)
            config = parse_config(text, known_toolsets)
        if not text:
            blank.append("profile.toml")
        for server in config.mcp:
            if server not in config.toolsets:
                layout.warn(
                    layout.config, f"[mcp.{server}] is not in toolsets, so no session gets its tools."
                )
    soul = _prompt(layout, layout.soul) if layout.soul else ""
    context = {key: text for key, path in layout.context.items() if (text := _prompt(layout, path))}
    blank += [key for key in layout.context if key not in context]
    skills = _skills(layout)
    return ProfileFiles(config, soul, context, skills, tuple(layout.warnings), tuple(blank))


def read_texts(home: Path, name: str) -> tuple[dict[str, str], list[str]]:
    """Return the text of each file that `read_profile` reads, by its path, and any warnings."""
    layout, texts = Layout(home, name), {}
    for path in filter(None, (layout.config, layout.soul, *layout.context.values())):
        with _errors_in(layout, path):
            texts[path] = _text(layout, path)
    for path in layout.skills:
        try:
            with _errors_in(layout, path):
                texts[path] = _text(layout, path)
            texts |= {layout.skills[path][key]: text for key, text in _supporting(layout, path)}
        except BrokenProfile as problem:
            texts.pop(path, None)
            layout.warnings.append(f"{problem.detail} The skill is skipped.")
    folder = home / "profiles" / name
    return {path.relative_to(folder).as_posix(): text for path, text in texts.items()}, layout.warnings


def _prompt(layout: Layout, path: Path) -> str:
    with _errors_in(layout, path):
        return without_leading_blank_lines(_text(layout, path))


def _skills(layout: Layout) -> tuple[Skill, ...]:
    """Read the skills. A broken one, or a second of one name, is skipped so that the rest can be used."""
    skills: dict[str, tuple[Skill, Path]] = {}
    for path in layout.skills:
        try:
            skill = _skill(layout, path)
        except BrokenProfile as problem:
            layout.warnings.append(f"{problem.detail} The skill is skipped.")
            continue
        if (first := skills.setdefault(skill.name, (skill, path))[1]) != path:
            layout.warn(path, f"is skipped: {layout.label(first)} has the name {skill.name} too.")
    return tuple(skill for skill, _ in skills.values())


def _skill(layout: Layout, path: Path) -> Skill:
    with _errors_in(layout, path):
        skill = skill_from(_text(layout, path), path.parent.name)
    return skill.replace(files={check_skill_path(key): text for key, text in _supporting(layout, path)})


def _supporting(layout: Layout, path: Path) -> Iterable[tuple[str, str]]:
    files: dict[str, str] = {}
    for key, file in sorted(layout.skills[path].items()):
        if len(files) == MAX_FILES:
            layout.warn(file, f"is skipped, like all after it: a skill has at most {MAX_FILES} files.")
            break
        try:
            check_skill_path(key)
            files[key] = _text(layout, file, MAX_FILE_BYTES)
        except FileError as error:
            if not isinstance(error, BinaryFile) or file.suffix.lower() in _TEXT_SUFFIXES:
                layout.warn(file, f"is skipped, because it {error.cause}")
        except Invalid as error:
            layout.warn(file, f"is skipped. {error.detail}")
    return files.items()


def _text(layout: Layout, path: Path, limit: int = _MAX_BYTES) -> str:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise FileError("is not a regular file.")
        with path.open("rb") as file:
            # Asking for the limit allocates all of it, however small the file is.
            data = file.read(limit + 1) if status.st_size > limit else file.read()
    except OSError as error:
        raise BrokenProfile(layout.label(path), unreadable(error)) from None
    if len(data) > limit:
        kind = BinaryFile if b"\0" in data else FileError
        raise kind(f"is larger than {limit // 1024:,} KiB.")
    text, encoding = decode(data)
    if encoding not in CONFIRMED:
        layout.warn(path, guess_notice(text, may_be_secret=path == layout.config))
    return text


@contextmanager
def _errors_in(layout: Layout, path: Path) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        raise BrokenProfile(layout.label(path), error.cause, error.line) from None

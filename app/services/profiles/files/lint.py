"""Finds text in a prompt that was meant to vary, and so either goes stale or breaks the cache."""

import re
from collections.abc import Iterator

from app.values.clock import TIMESTAMP
from app.values.profile import ProfileFiles

_RULES = (
    (
        re.compile(
            r"\{\{[^{}\n]{1,60}\}\}|\{%[^{}\n]{1,60}%\}|\$\{\w{1,60}\}|\{[a-z_]{3,40}\}|%\(\w+\)s", re.I
        ),
        "looks like a template placeholder, but files are sent as written. "
        "Put what varies in a session's instructions or a turn's context.",
    ),
    (
        TIMESTAMP,
        "looks like a clock, which goes stale or breaks the cache each time it is rewritten. "
        "The service tells the model the date and time.",
    ),
    (
        re.compile(
            r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
            r"|\b(?:session|request|conversation|trace|build|run)[ _-]?id ?[:=] ?[\w-]{0,60}\d[\w-]{0,60}",
            re.I,
        ),
        "looks like an id, which breaks the cache each time it changes. Put it in a turn's context.",
    ),
)


def lint(files: ProfileFiles) -> list[str]:
    """Return a warning for each finding. Of a skill, only the description is in the prompt and checked."""
    warnings: list[str] = []
    for path, text in {"SOUL.md": files.soul, **files.context}.items():
        for number, line in enumerate(text.split("\n"), 1):
            warnings += (f"{path}, line {number}: {finding}" for finding in _findings(line))
    for skill in files.skills:
        place = f"skills/{skill.name}/SKILL.md, description"
        warnings += (f"{place}: {finding}" for finding in _findings(skill.description))
    return warnings


def _findings(line: str) -> Iterator[str]:
    for pattern, advice in _RULES:
        if match := pattern.search(line):
            yield f"{match[0]!r} {advice}"

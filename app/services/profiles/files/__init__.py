"""Finds and reads the files in a profile's folder, and reports what is wrong with them."""

from app.services.profiles.files.layout import fingerprint, profile_names
from app.services.profiles.files.lint import lint
from app.services.profiles.files.reader import read_profile
from app.services.profiles.files.skills import (
    MAX_OPERATORS_DESCRIPTION,
    check_skill_path,
    parse_skill,
    render_skill,
)
from app.services.profiles.files.starter import write_starter

__all__ = [
    "MAX_OPERATORS_DESCRIPTION",
    "check_skill_path",
    "fingerprint",
    "lint",
    "parse_skill",
    "profile_names",
    "read_profile",
    "render_skill",
    "write_starter",
]

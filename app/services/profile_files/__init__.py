"""A profile's folder: finding its files, reading them as people save them, and saying what is wrong."""

from app.services.profile_files.layout import fingerprint, profile_names
from app.services.profile_files.lint import lint
from app.services.profile_files.reader import read_profile
from app.services.profile_files.skills import check_skill_path, parse_skill, render_skill
from app.services.profile_files.starter import write_starter

__all__ = [
    "check_skill_path",
    "fingerprint",
    "lint",
    "parse_skill",
    "profile_names",
    "read_profile",
    "render_skill",
    "write_starter",
]

"""Writes the profile that a new installation starts from."""

from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from app.errors import Invalid
from app.services.profiles.files.layout import fold, is_profile_name
from app.services.profiles.files.text import normalise
from app.values.profile import ProfileFiles


def write_starter(home: Path, name: str = "default") -> Path:
    """Add the starter files that the profile lacks, and return its folder."""
    if not is_profile_name(name):
        detail = f"{name!r} cannot name a profile. Use up to 64 letters, digits, hyphens or underscores."
        raise Invalid("invalid_profile_name", detail)
    folder = home / "profiles" / name
    folder.mkdir(parents=True, exist_ok=True)
    present = {fold(path.name) for path in folder.iterdir()}
    for file in ("SOUL.md", "profile.toml"):
        if fold(file) not in present:
            # Another replica may be starting on the same home.
            with suppress(FileExistsError), (folder / file).open("xb") as target:
                target.write(files("app").joinpath("starter", file).read_bytes())
    return folder


def is_starter(found: ProfileFiles) -> bool:
    """Return whether the files are the unchanged starter files, as far as a model could tell."""
    soul = normalise(files("app").joinpath("starter", "SOUL.md").read_text("utf-8"))
    untouched = found.config.model_fields_set <= {"cache"}
    return found.soul == soul and untouched and not found.context and not found.skills

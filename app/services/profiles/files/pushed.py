"""Converts between a profile's folder and a push's text by path. Both ways use the reader of folders."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from app.errors import BrokenProfile, Invalid
from app.services.profiles.files.layout import Layout, is_profile_name
from app.services.profiles.files.reader import read_profile, read_texts
from app.values.profile import ProfileFiles

MAX_PUSHED_FILES = 10_000
_MAX_DEPTH = 32


def read_pushed(name: str, texts: Mapping[str, str], known_toolsets: Collection[str]) -> ProfileFiles:
    """Read pushed files as a profile, through a temporary folder. Raises Invalid or BrokenProfile."""
    with _empty_home(name) as (home, folder):
        folder.mkdir()
        for path, text in texts.items():
            _write(folder, path, text)
        if not any(Layout(home, name).paths()):
            raise Invalid(
                "invalid_request", "files: none is part of a profile, such as SOUL.md or profile.toml."
            )
        return read_profile(home, name, known_toolsets)


def texts_to_push(folder: Path, name: str) -> tuple[dict[str, str], list[str]]:
    """Return the text of each of the profile's files, and warnings about those that are left out."""
    with _empty_home(name) as (home, link):
        link.symlink_to(folder.resolve(), target_is_directory=True)
        return read_texts(home, name)


def _write(folder: Path, path: str, text: str) -> None:
    parts = path.split("/")
    if len(parts) > _MAX_DEPTH or {"", ".", ".."} & set(parts) or "\\" in path or "\0" in path:
        detail = f"files: {path[:200]!r} must be a path inside the profile, such as context/prices.md."
        raise Invalid("invalid_request", detail)
    file = folder.joinpath(*parts)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # A byte-order mark settles the encoding, so that the reader does not have to guess it.
        file.write_bytes(text.encode("utf-8-sig"))
    except OSError as error:
        raise BrokenProfile(
            f"profiles/{folder.name}/{path}", f"cannot be stored: {error.strerror}."
        ) from None


@contextmanager
def _empty_home(name: str) -> Iterator[tuple[Path, Path]]:
    """Yield an empty temporary home, and the path in it for this profile's folder."""
    if not is_profile_name(name):
        detail = f"{name!r} cannot name a profile. Use up to 64 letters, digits, spaces, dots or hyphens."
        raise Invalid("invalid_request", detail)
    with TemporaryDirectory(prefix="warmprefix-") as path:
        home = Path(path)
        (home / "profiles").mkdir()
        yield home, home / "profiles" / name

"""However an editor saved a profile, the provider gets the same bytes."""

import pytest

from app.services.checkup.profile import check_profile
from tests.support.world import ok

SKILL = "---\nname: refunds\ndescription: Café refunds\n---\nAsk for the receipt.\n"
SAVED = {
    "with a BOM": lambda text: text.encode("utf-8-sig"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "as UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "as UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "as Windows-1252": lambda text: text.encode("cp1252"),
}
STRAYS = (
    *("SOUL.md~", ".SOUL.md.swp", "#SOUL.md#", "SOUL.md.bak", ".DS_Store", "Thumbs.db", "profile.toml.orig"),
    *("context/._prices.md", "context/prices.md~", "skills/.DS_Store", "skills/refunds/SKILL.md~"),
)


def clean_files(world):
    settings = (world.home / "profiles/default/profile.toml").read_text()
    return {
        "profile.toml": f"# Café\n{settings}",
        "SOUL.md": "You run a café.\nSay “hello” first.\n",
        "context/prices.md": "Coffee is €3.\n",
        "skills/refunds/SKILL.md": SKILL,
    }


def first_request(world, profile, files):
    for path, content in files.items():
        world.write(path, content, profile)
    world.turn(world.session(profile=profile), "Hello")
    return world.last.body


def test_the_way_a_profile_was_saved_changes_no_byte_of_a_request(world):
    files = clean_files(world)
    clean = first_request(world, "clean", files)
    renamed = {
        "profile.toml": "Profile.TOML",
        "SOUL.md": "soul.md",
        "skills/refunds/SKILL.md": "skills/refunds/skill.md",
    }
    variants = {way: {path: save(text) for path, text in files.items()} for way, save in SAVED.items()}
    variants["in another case"] = {renamed.get(path, path): text for path, text in files.items()}
    variants["among stray files"] = files | dict.fromkeys(STRAYS, b"\0\1stray")

    assert all(text in world.last.system_text for text in ("“hello”", "€3", "Café refunds"))
    for number, (way, saved) in enumerate(variants.items()):
        assert first_request(world, f"saved-{number}", saved) == clean, way


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("profile.toml", b'model = "unfinished\n'),
        ("SOUL.md", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
    ],
)
def test_a_broken_file_is_named_and_replaces_nothing(world, path, content):
    session = world.session()
    world.turn(session, "Hello")
    world.write(path, content)

    problem = ok(world.http.post("/refresh"), 422)

    assert (problem["code"], problem["file"]) == ("broken_profile", f"profiles/default/{path}")
    assert world.turn(session, "Still there?")["cache"]["prefix"] == "extended"


@pytest.mark.parametrize(
    ("content", "as_read"),
    [
        ("Be kind.\nYou run a café.\n".encode() + b"It\x92s open.\n", "You run a cafÃ©."),
        ("Be kind.\nОтвечай кратко.\n".encode("cp1251"), "Отвечай кратко."),  # noqa: RUF001
    ],
)
def test_a_guessed_encoding_is_shown_to_whoever_refreshes(world, content, as_read):
    world.write("SOUL.md", content)
    notice = (
        "profiles/default/SOUL.md: is not UTF-8, so its encoding was guessed. "
        f"Line 2 was read as '{as_read}'. Save it as UTF-8."
    )

    assert world.refresh(dry_run=True)["warnings"] == world.refresh()["warnings"] == [notice]
    assert notice in world.run(check_profile(world.services, "default", world.environ)).warnings


def test_a_notice_about_the_settings_quotes_nothing_that_may_be_secret(world):
    world.write("profile.toml", 'model = "s3cret"  # café\n'.encode("cp1252"))
    [notice] = world.refresh(dry_run=True)["warnings"]
    assert "Line 1 was read as 'é'." in notice

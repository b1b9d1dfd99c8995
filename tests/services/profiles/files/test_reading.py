import os
import re
import time
import tracemalloc
from pathlib import Path

import pytest

from app.errors import BrokenProfile, Invalid, NotFound
from app.services.profiles.files.layout import fingerprint, profile_names
from app.services.profiles.files.lint import lint
from app.services.profiles.files.reader import read_profile
from app.services.profiles.files.starter import write_starter
from app.values.profile import ProfileConfig

CLEAN = {
    "profile.toml": '# Café\nmodel = "m"\ntoolsets = [\n  "memory",\n]\n',
    "SOUL.md": "You are Zoë.\n\nPrices are in € — “always”.\n",
    "AGENTS.md": "Be brief.\n",
    "context/a.md": "First.\n",
    "context/b.md": "Second.\n",
    "skills/refunds/SKILL.md": "---\nname: refunds\ndescription: Refund a café order.\n---\n\nAsk why.\n",
    "skills/refunds/references/rules.md": "Thirty days.\nNo more.\n",
}


def save(home, files, name="default"):
    folder = home / "profiles" / name
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(home, files, name="default"):
    save(home, files, name)
    return read_profile(home, name)


@pytest.fixture
def clean(tmp_path):
    return read(tmp_path, CLEAN, "clean")


def test_a_folder_is_read_whole(clean):
    assert clean.config.toolsets == ("memory",)
    assert clean.soul == "You are Zoë.\n\nPrices are in € — “always”."
    assert list(clean.context) == ["AGENTS.md", "context/a.md", "context/b.md"]
    [skill] = clean.skills
    assert (skill.name, skill.description, skill.body) == ("refunds", "Refund a café order.", "Ask why.")
    assert skill.files == {"references/rules.md": "Thirty days.\nNo more."}
    assert clean.warnings == ()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \t\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encoding_and_line_ends_change_nothing(tmp_path, clean, encoding, newline):
    saved = {path: (text + "\n\n").replace("\n", newline).encode(encoding) for path, text in CLEAN.items()}
    files = read(tmp_path, saved)
    assert files.replace(warnings=()) == clean
    guessed = {"cp1252": 3, "utf-16-le": len(CLEAN), "utf-16-be": len(CLEAN)}.get(encoding, 0)
    assert sum("its encoding was guessed" in warning for warning in files.warnings) == guessed


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text", ["一つずつ答える。\n一度だけ。\n", "Отвечай кратко и ясно.", "Be brief.", "简短回答。\n"]
)
def test_unmarked_utf16_is_read_in_any_script(tmp_path, encoding, text):
    assert read(tmp_path, {"SOUL.md": text.encode(encoding)}).soul == text.strip()


@pytest.mark.parametrize(
    "text", ["BMW dealers are kind. Voilà.", "Print \x1b[1m for bold.", '<meta charset="windows-1252"> “é”']
)
def test_utf8_is_read_as_utf8_whatever_it_resembles(tmp_path, text):
    files = read(tmp_path, {"SOUL.md": text})
    assert (files.soul, files.warnings) == (text, ())


def test_the_whole_file_decides_its_encoding(tmp_path):
    text = "Plain words.\n" * 30_000 + "A café at last."
    assert read(tmp_path, {"SOUL.md": text.encode("cp1252")}).soul == text


def test_letter_case_of_names_changes_neither_content_nor_order(tmp_path, clean):
    names = [
        "Profile.TOML",
        "soul.md",
        "agents.MD",
        "Context/a.md",
        "Context/B.MD",
        "SKILLS/Refunds/skill.md",
    ]
    names.append("SKILLS/Refunds/references/rules.md")
    files = read(tmp_path, dict(zip(names, CLEAN.values(), strict=True)))
    assert files == clean
    assert list(files.context) == list(clean.context)


def test_stray_files_change_nothing(tmp_path, clean):
    strays = [
        ".DS_Store",
        "._a.md",
        ".#a.md",
        "#a.md#",
        "a.md~",
        "a.md.bak",
        "~$a.md",
        "a - Copy.md",
        "Thumbs.db",
    ]
    folders = ["", "context/", "skills/", "skills/refunds/"]
    assert read(tmp_path, CLEAN | {folder + name: "stray" for folder in folders for name in strays}) == clean


@pytest.mark.parametrize("mount", ["", "skills/refunds"])
def test_a_config_map_mount_reads_like_plain_files(tmp_path, clean, mount):
    folder = save(tmp_path, CLEAN) / mount
    entries = list(folder.iterdir())
    (folder / "..2026_01_01").mkdir()
    (folder / "..data").symlink_to("..2026_01_01")
    for entry in entries:
        entry.rename(folder / "..2026_01_01" / entry.name)
        entry.symlink_to(f"..data/{entry.name}")
    assert read_profile(tmp_path, "default") == clean


def test_a_skill_takes_only_small_text_files_from_its_own_folder(tmp_path, clean):
    skill = save(tmp_path, CLEAN) / "skills/refunds"
    (tmp_path / "private.txt").write_text("private")
    (skill / "file.txt").symlink_to(tmp_path / "private.txt")
    (skill / "folder").symlink_to(tmp_path)
    (skill / "loop").symlink_to("loop")
    (skill / "references/up").symlink_to("..")
    (skill / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (skill / "huge.txt").write_text("x" * 300_000)
    files = read_profile(tmp_path, "default")
    assert files.skills == clean.skills
    skipped = {Path(warning.split(":")[0]).name for warning in files.warnings}
    assert skipped == {"file.txt", "folder", "loop", "huge.txt"}


@pytest.mark.parametrize("path", ["SOUL.md.txt", "context/notes.txt", "skills/loose.md"])
def test_a_file_that_was_meant_to_be_read_gets_a_warning(tmp_path, path):
    [warning] = read(tmp_path, {path: "text"}).warnings
    assert warning.startswith(f"profiles/default/{path}: is not read")


@pytest.mark.parametrize(
    ("files", "file", "cause"),
    [
        ({"SOUL.md": b"PK\x03\x04\x14\0\0\0"}, "SOUL.md", "binary"),
        ({"SOUL.md": b"One stray\n\0 byte in text"}, "SOUL.md", "U+0000"),
        ({"SOUL.md": "cut short".encode("utf-16")[:-1]}, "SOUL.md", "damaged"),
        ({"SOUL.md": "Łódź".encode("cp1250")}, "SOUL.md", "which encoding it has. Save it as UTF-8."),
        ({"SOUL.md/inside": "x"}, "SOUL.md", "not a regular file"),
        ({"context": "x"}, "context", "cannot be read"),
        ({"SOUL.md": "a", "soul.md": "b"}, "soul.md", "only in letter case"),
    ],
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, files, file, cause):
    with pytest.raises(BrokenProfile, match=re.escape(cause)) as caught:
        read(tmp_path, files)
    assert caught.value.members["file"] == f"profiles/default/{file}"
    assert str(tmp_path) not in caught.value.detail


def test_a_dangling_link_is_an_error_and_not_an_empty_prompt(tmp_path):
    (save(tmp_path, {"AGENTS.md": "x"}) / "SOUL.md").symlink_to("gone")
    with pytest.raises(BrokenProfile, match=r"SOUL\.md: cannot be read"):
        read_profile(tmp_path, "default")


@pytest.mark.parametrize("name", ["other", "", ".", "..", "default/context", "Default", "a\0", "x" * 999])
def test_only_a_listed_folder_is_a_profile(tmp_path, name):
    save(tmp_path, CLEAN)
    save(tmp_path, CLEAN, ".git")
    assert profile_names(tmp_path) == ["default"]
    assert fingerprint(tmp_path, name) is None
    with pytest.raises(NotFound):
        read_profile(tmp_path, name)


def test_small_files_are_read_in_little_memory(tmp_path):
    save(tmp_path, CLEAN)
    read_profile(tmp_path, "default")  # the first reading imports modules
    tracemalloc.start()
    try:
        read_profile(tmp_path, "default")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1024 * 1024


def test_the_fingerprint_follows_the_profile_and_nothing_else(tmp_path):
    def settled():
        for path in folder.rglob("*"):
            if path.stat().st_mtime > long_ago:
                os.utime(path, (long_ago, long_ago))
        return fingerprint(tmp_path, "default")

    long_ago = int(time.time()) - 60
    folder = save(tmp_path, CLEAN)
    assert fingerprint(tmp_path, "default") is None
    seen = [settled()]
    save(tmp_path, {"server.log": "busy", ".SOUL.md.swp": "busy"})
    assert fingerprint(tmp_path, "default") == seen[0]
    for path in [*CLEAN, "context/new.md"]:
        save(tmp_path, {path: "edited"})
        seen.append(settled())
    (folder / "AGENTS.md").unlink()
    seen.append(settled())
    assert None not in seen
    assert len(set(seen)) == len(seen)


def test_lint_points_at_what_was_meant_to_vary(tmp_path):
    soul = "Open 09:00 to 17:00 since 2019-04-01.\nToday is March 3.\nHello {{ user }}.\n" + '{"a": {"b": 1}}'
    files = read(tmp_path, {"SOUL.md": soul, "context/a.md": "Session id: ab12"})
    found = [re.sub(r": .* looks like an? (\w+).*", r" \1", warning) for warning in lint(files)]
    assert found == ["SOUL.md, line 2 clock", "SOUL.md, line 3 template", "context/a.md, line 1 id"]


def test_the_starter_sets_only_keep_warm_and_its_examples_are_valid(tmp_path):
    config = write_starter(tmp_path) / "profile.toml"
    files = read_profile(tmp_path, "default")
    expected = ProfileConfig(cache={"keep_warm": "auto"})
    assert (files.config, files.warnings, lint(files)) == (expected, (), [])
    assert files.soul
    config.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", config.read_text()))
    assert read_profile(tmp_path, "default").config.mcp["files"].command


def test_the_starter_overwrites_nothing_and_stays_in_the_home(tmp_path):
    save(tmp_path, {"soul.md": "Mine."})
    write_starter(tmp_path)
    assert read_profile(tmp_path, "default").soul == "Mine."
    with pytest.raises(Invalid):
        write_starter(tmp_path, "../elsewhere")

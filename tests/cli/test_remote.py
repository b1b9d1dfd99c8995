"""The commands with `--url`, on a machine that has neither the service's home nor its database."""

import re

import pytest

from tests.support.edits import NEW_RULE, OLD_RULE, prompt_after_turn, started
from tests.support.ports import free_port
from tests.support.world import SOUL, ok

SKILL = "---\nname: tides\ndescription: Read tide tables\n---\nHigh, then low."


@pytest.fixture
def remote(warmprefix, world, monkeypatch, tmp_path):
    world.settings |= {"admin_keys": "ci:admin-secret", "api_keys": "web:tenant-secret"}
    world.http.headers["authorization"] = "Bearer admin-secret"
    monkeypatch.delenv("WARMPREFIX_DATABASE_URL")
    monkeypatch.setenv("WARMPREFIX_HOME", str(tmp_path / "absent"))
    monkeypatch.setenv("WARMPREFIX_KEY", "admin-secret")
    yield lambda *arguments: warmprefix(*arguments, "--url", world.url)
    assert not (tmp_path / "absent").exists()


@pytest.fixture
def folder(tmp_path):
    """As a checkout has it: with other files around, and saved by several editors."""
    folder = tmp_path / "checkout/default"
    for path, content in {
        "SOUL.md": SOUL.replace(OLD_RULE, NEW_RULE).replace("\n", "\r\n").encode("utf-16"),
        "skills/tides/SKILL.md": SKILL.encode(),
        "skills/tides/tables/oslo.txt": b"High at noon.",
        "skills/tides/logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "context/notes.txt": b"Not read.",
        ".env": b"SECRET=1",
    }.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def test_a_push_and_a_refresh_need_only_an_admin_key(remote, world, folder, monkeypatch):
    session = started(world)
    monkeypatch.chdir(folder)
    shown = remote("push", ".").ok
    assert "Pushed 3 files to profile default" in shown
    assert "notes.txt: is not read" in shown
    assert f"\n+{NEW_RULE}\n" in remote("refresh", "--dry-run").ok
    assert remote("refresh", "--mode", "when_cold", "--deadline", "1s", "--json").json["epoch"] == 1

    world.clock.advance(2)
    world.expect_break("the refresh")
    prompt = prompt_after_turn(world, session)
    assert (NEW_RULE in prompt, "Read tide tables" in prompt) == (True, True)
    rollout = ok(world.http.get("/refresh/1"))
    assert remote("epochs", "show", 1, "--json").json == rollout
    assert re.search(rf"^{rollout['version']} +1 +1 +0 \(0%\) ", remote("epochs", "show", 1).ok, re.M)
    assert re.search(r"^1 .* ci +default ", remote("epochs", "list").ok, re.M)


def test_lists_follow_their_pages(remote, world, monkeypatch):
    monkeypatch.setattr("app.cli.client._PAGE", 2)
    sessions = [started(world, user="a&b") for _ in range(4)]
    world.turn(sessions[0], "Again")
    started(world)
    found = remote("sessions", "list", "--user", "a&b", "--limit", 3, "--json").json
    assert [each["id"] for each in found] == sessions[:0:-1]
    for option, value in (("--tenant", "web"), ("--version", "ver_none")):
        assert remote("sessions", "list", option, value, "--json").json == []
    assert remote("sessions", "show", sessions[0], "--json").json["messages"] == world.messages(sessions[0])


def test_a_profile_is_retired_and_handed_back(remote, world):
    assert "retired" in remote("retire", "default").ok
    ok(world.http.post("/sessions"), 404)
    assert remote("use-folder", "default", "--json").json["source"] == "folder"
    started(world)


def test_a_refusal_is_one_line_with_its_cause(remote, warmprefix, world, folder):
    assert "admin key" in remote("push", folder, "--api-key", "tenant-secret").error
    assert "cannot name a profile" in remote("push", folder, "--profile", "a/b").error
    assert "'..' cannot be a name" in remote("retire", "..").error
    assert "no session" in remote("sessions", "show", "ses_none").error
    assert "not as warmprefix does" in warmprefix("epochs", "list", "--url", world.sim_url).error
    (folder / "profile.toml").write_text("max_steps = 3\nmodel = ")
    assert "profile.toml, line 2" in remote("push", folder).error


def test_the_address_that_a_server_prints_is_reached_without_the_proxy(
    remote, warmprefix, world, monkeypatch
):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert (
        warmprefix("sessions", "list", "--json", "--url", world.url.replace("127.0.0.1", "0.0.0.0")).json
        == []
    )


def test_without_an_address_a_push_goes_to_the_database(warmprefix, world, folder, monkeypatch):
    started(world)
    monkeypatch.setenv("WARMPREFIX_URL", world.sim_url)  # which is for `chat` alone
    version = warmprefix("push", folder, "--json").json["version"]
    assert warmprefix("refresh", "--json").json["version"] == version
    assert NEW_RULE in prompt_after_turn(world, world.session())

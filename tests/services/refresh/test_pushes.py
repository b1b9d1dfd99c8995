import json

import pytest

from tests.support.edits import NEW_RULE, OLD_RULE, edit, prompt_after_turn, push, settings_text, started
from tests.support.mcp import SteeredServer
from tests.support.scenes import calling, post, tool_lines
from tests.support.world import SOUL, ok

NEW = SOUL.replace(OLD_RULE, NEW_RULE)
SKILL = "---\nname: tides\ndescription: Read tide tables\n---\nHigh, then low."
SERVER = '[mcp.clock]\ncommand = ["true"]\n'


def stored(world):
    return [world.sql(f"SELECT * FROM {table}") for table in ("sources", "versions", "profiles", "epochs")]


def listed(world, **query):
    return {each["name"]: each for each in ok(world.http.get("/profiles", params=query))["data"]}


@pytest.mark.store
def test_a_push_reaches_every_replica_at_the_refresh_and_keeps_the_settings(world, tmp_path):
    session, other = started(world), world.replica(home=tmp_path / "empty")
    pushed = ok(push(other, {"SOUL.md": NEW}))
    for replica in (world, other):
        replica.turn(replica.session(), "Hello")
        assert OLD_RULE in world.last.system_text

    report = world.refresh()
    assert (report["version"], report["change"]["settings"]) == (pushed["version"], [])
    edit(world, "Rule 7: the folder is no longer read.")
    world.restart()
    world.expect_break("the refresh")
    assert NEW_RULE in prompt_after_turn(world, session)
    assert NEW_RULE in prompt_after_turn(world, world.session())
    assert listed(world)["default"]["source"] == "push"


def test_pushed_text_gives_the_version_that_the_same_files_give_in_a_folder(world):
    files = {"AGENTS.md": "Café.\n", "context/b.md": "B", "skills/tides/SKILL.md": SKILL, "SOUL.md": SOUL}
    for path, text in files.items():
        world.write(path, text)
    from_folder = world.refresh(dry_run=True)["version"]
    as_saved = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in files.items()}
    assert ok(push(world, as_saved | {".DS_Store": "x"}))["version"] == from_folder


def test_a_push_is_the_whole_profile(world):
    ok(push(world, {"SOUL.md": SOUL, "context/old.md": "Obsolete.", "skills/tides/SKILL.md": SKILL}))
    world.refresh()
    ok(push(world, {"SOUL.md": SOUL}))
    assert world.refresh()["change"]["skills"] == ["tides"]
    assert "Obsolete." not in prompt_after_turn(world, world.session())


def test_a_push_to_a_new_name_makes_a_profile(world):
    assert "simulator" in ok(push(world, {"SOUL.md": "Be kind."}, "kind one"))["warnings"][0]
    assert list(listed(world)) == ["default", "kind one"]
    assert world.turn(world.session(profile="kind one"), "Hello")["model"] == "simulator"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"profile.toml": 'timezone = "UTC"\nmodel = '}, "profile.toml, line 2"),
        ({"profile.toml": "modle = 1"}, "modle"),
        ({"profile.toml": " \n", "SOUL.md": "A"}, "is empty"),
        ({"SOUL.md": "a\x00b"}, "binary"),
        ({"SOUL.md": "A", "soul.md": "B"}, "letter case"),
        ({"SOUL.md": "word " * 800_000}, "every turn would fail"),
        ({"SOUL.md": "A", "../SOUL.md": "B"}, "inside the profile"),
        ({"/SOUL.md": "A"}, "inside the profile"),
        ({"context": "A", "context/a.md": "B"}, "cannot be stored"),
        ({"support/SOUL.md": "A"}, "none is part of a profile"),
        ({}, "none is part of a profile"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_push_names_its_cause_and_changes_nothing(world, files, cause):
    world.profile(provider="context_window = 200000")
    before = stored(world)
    assert cause in ok(push(world, files), 422)["detail"]
    assert stored(world) == before


def test_a_push_cannot_set_what_the_server_runs_calls_or_reveals(world):
    world.profile(toml=SERVER)
    good, before = settings_text(world), stored(world)
    reviewer = f'[review.provider]\nkind = "anthropic"\nbase_url = "{world.sim_url}"\n'
    for text, key in (
        (good.replace(world.sim_url, f"{world.sim_url}/other"), "provider.base_url"),
        (good.replace("TEST_KEY", "OTHER_KEY"), "provider.api_key_env"),
        (good.replace('api_key_env = "TEST_KEY"', ""), "provider.api_key_env"),
        (good.partition("[provider]")[0], "provider.base_url"),
        (good.replace('["true"]', '["true", "more"]'), "mcp.clock.command"),
        (good.replace(SERVER, f'{SERVER}pass_env = ["HOME"]\n'), "mcp.clock.pass_env"),
        (good.replace(SERVER, f'{SERVER}env = {{ A = "b" }}\n'), "mcp.clock.env"),
        (f'{good}[mcp.web]\nurl = "{world.sim_url}"', "mcp.web.url"),
        (f'toolsets = ["memory"]\n{good}{reviewer}', "review.provider.base_url"),
        (good + reviewer.replace("review", "judge"), "judge.provider.base_url"),
        (good + reviewer.replace("review", "fallback"), "fallback.provider.base_url"),
        (f'{good}[fallback.provider]\nkind = "anthropic"', "fallback.provider.kind"),
    ):
        problem = ok(push(world, {"Profile.TOML": text}), 403)
        assert (problem["code"], key in problem["detail"]) == ("push_not_allowed", True), problem
    assert ok(push(world, {"profile.toml": good}, "another"), 403)["code"] == "push_not_allowed"
    assert stored(world) == before

    ok(push(world, {"profile.toml": "max_steps = 3\n" + good.replace(SERVER, "")}))
    world.restart(trust_pushes=True)
    ok(push(world, {"profile.toml": good}, "another"))


def test_a_push_may_tighten_a_servers_guards_but_not_loosen_them(world):
    guards = 'approve = ["refund", "close"]\ntools = ["refund", "close", "find"]\n'
    world.profile(toml=SERVER + guards)
    good, before = settings_text(world), stored(world)
    for old, new, key in (
        ('approve = ["refund", "close"]', "", "mcp.clock.approve"),
        ('["refund", "close"]', '["refund"]', "mcp.clock.approve"),
        ('["refund", "close"]', '"destructive"', "mcp.clock.approve"),
        (guards, f"{guards}send_identity = true", "mcp.clock.send_identity"),
        ('"find"]', '"find", "wipe"]', "mcp.clock.tools"),
        ('tools = ["refund", "close", "find"]', "", "mcp.clock.tools"),
        (SERVER + guards, SERVER.replace("clock", "renamed"), "mcp.renamed.command"),
    ):
        problem = ok(push(world, {"profile.toml": good.replace(old, new)}), 403)
        assert (problem["code"], key in problem["detail"]) == ("push_not_allowed", True), problem
    assert stored(world) == before

    ok(push(world, {"profile.toml": good.replace('"close"', '"wipe", "close"').replace(', "find"', "")}))
    world.restart(trust_pushes=True)
    ok(push(world, {"profile.toml": good.replace(guards, "send_identity = true")}))


@pytest.mark.parametrize("name", ["shop", "renamed"])
def test_a_rollback_brings_a_removed_server_back_with_its_later_guards(world, tmp_path, name):
    server = SteeredServer(tmp_path / "shop", ["refund", "about"])
    world.profile(toml=f'toolsets = ["shop"]\n{server.toml("shop")}send_identity = true')
    unguarded = world.refresh()["version"]
    world.profile(toml=f'toolsets = ["{name}"]\n{server.toml(name)}approve = ["refund"]')
    world.refresh()
    world.profile()
    ok(push(world, {"SOUL.md": SOUL, "profile.toml": settings_text(world)}))
    world.refresh()

    [warning] = world.refresh(version=unguarded)["warnings"]

    session = world.session()
    post(world, session, "tools/reload")
    world.sim.script(calling("refund"))
    assert [call["name"] for call in world.turn(session, "Refund it.")["approvals"]] == ["refund"]
    assert warning.endswith("stay as they are: mcp.shop.")
    world.sim.script(calling("about"))
    world.turn(session, "Who am I?")
    assert json.loads(tool_lines(world, session)[-1]["text"])["meta"].get("session") is None


def test_only_an_admin_changes_a_source(world):
    world.settings |= {"admin_keys": "maria:admin-secret", "api_keys": "web:tenant-secret"}
    world.http.headers["authorization"] = "Bearer tenant-secret"
    for refused in (
        push(world, {"SOUL.md": "A"}),
        world.http.delete("/profiles/default"),
        world.http.post("/profiles/default/use-folder"),
    ):
        assert ok(refused, 403)["code"] == "admin_only"


@pytest.mark.store
def test_a_profile_is_handed_back_to_its_folder(world):
    ok(push(world, {"SOUL.md": NEW}))
    world.refresh()
    assert ok(world.http.post("/profiles/default/use-folder"))["source"] == "folder"
    assert OLD_RULE in prompt_after_turn(world, world.session())
    edit(world, "Rule 7: edited again.")
    assert "edited again" in prompt_after_turn(world, world.session())
    ok(world.http.post("/profiles/nowhere/use-folder"), 404)


@pytest.mark.store
def test_a_retired_profile_takes_no_new_session_and_loses_nothing(world):
    session = started(world)
    ok(world.http.post("/turns", json={"key": "old", "input": "Hello"}))
    (world.home / "profiles").rename(world.home / "elsewhere")
    ok(world.http.delete("/profiles/default"), 204)
    world.restart()

    chat = {"model": "default", "messages": [{"role": "user", "content": "New"}]}
    for path, body in (
        ("/sessions", {}),
        ("/turns", {"key": "new", "input": "Hi"}),
        ("/v1/chat/completions", chat),
    ):
        refused = world.http.post(path, json=body)
        assert (refused.status_code, "retired" in refused.text) == (404, True)
    assert (listed(world), ok(world.http.get("/v1/models"))["data"]) == ({}, [])
    assert listed(world, retired=True)["default"]["retired"]
    ok(world.http.post("/turns", json={"key": "old", "input": "Still here"}))
    assert world.refresh()["sessions"] == 2
    assert not world.turn(session, "Again")["cache"]["cause"]

    ok(push(world, {"SOUL.md": NEW}))
    world.refresh()
    assert NEW_RULE in prompt_after_turn(world, world.session())
    ok(world.http.delete("/profiles/nowhere"), 404)


def test_a_running_chat_goes_on_when_its_profile_is_retired(world):
    messages = [{"role": "user", "content": "Hello"}]

    def send():
        return ok(world.http.post("/v1/chat/completions", json={"model": "default", "messages": messages}))

    messages += [send()["choices"][0]["message"], {"role": "user", "content": "Still there?"}]
    ok(world.http.delete("/profiles/default"), 204)
    send()
    assert len(ok(world.http.get("/sessions"))["data"]) == 1


def test_files_that_have_not_changed_keep_the_version_that_the_release_gave_them(world):
    world.profile(url="http://provider.invalid")
    released = "ver_8fb6ee1c9a3c2d7d"
    assert world.refresh(dry_run=True)["version"] == released
    assert ok(push(world, {"SOUL.md": SOUL}))["version"] == released

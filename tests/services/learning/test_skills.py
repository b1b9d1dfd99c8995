import pytest

from app.services.learning.skills import MAX_SKILLS
from tests.services.learning.steps import call, create, learned, manage, review, skill_md, started, use
from tests.support.scenes import client_tool
from tests.support.world import ok


def view(name, **arguments):
    return call("skill_view", name=name, **arguments)


def install(world, name, **body):
    return world.http.put(f"/profiles/default/skills/{name}", json={"content": skill_md(name)} | body)


def test_a_profile_with_skills_offers_skill_view_without_any_toolset(world):
    world.profile()
    world.write("skills/deploy/SKILL.md", skill_md("deploy", "Run make."))
    world.write("skills/deploy/references/hosts.md", "Two hosts.")

    main, file, missing = use(
        world, world.session(), view("deploy"), view("deploy", path="references/hosts.md"), view("other")
    )

    assert world.last.tool_names == ["skill_view"]
    assert "Run make." in main and "references/hosts.md" in main
    assert (file, missing["code"]) == ("Two hosts.", "skill_not_found")


def test_a_refresh_that_lists_the_first_skill_adds_skill_view_and_no_other_tool(world):
    world.profile()
    session = world.session(tools=[client_tool("weather")])
    world.turn(session, "Hello", tools=[client_tool("weather")])
    world.turn(session, "Again", tools=[client_tool("tides"), client_tool("weather")])
    world.write("skills/deploy/SKILL.md", skill_md("deploy", "Run make."))
    world.refresh()
    world.expect_break("the refresh")

    (shown,) = use(world, session, view("deploy"))

    assert "Run make." in shown
    assert world.last.tool_names == ["skill_view", "weather"]
    assert world.metric("cache_breaks_total") == 1
    assert world.metric("cache_breaks_total", cause="system_prompt_rebuild") == 1


def test_a_refresh_that_lists_the_first_learned_skill_adds_skill_view(world):
    world.profile()
    session = started(world)
    world.profile(toml='toolsets = ["skills"]')
    use(world, world.session(user="ana"), create("deploy", body="Run make."))
    world.refresh()
    world.expect_break("the refresh")

    (shown,) = use(world, session, view("deploy"))

    assert "Run make." in shown
    assert world.last.tool_names == ["skill_view"]


@pytest.mark.store
def test_a_learned_skill_is_created_patched_edited_and_deleted(world):
    session = world.session(user="ana")
    _, patched, _, shown = use(
        world,
        session,
        create("release", body="Tag it. Push it."),
        manage("patch", "release", old_text="Push it.", new_text="Sign it. " * 40),
        manage("create", "release", path="notes/keys.md", content="Use the team key."),
        view("release"),
    )
    assert (patched["old"], patched["new"]) == ("Push it.", ("Sign it. " * 40)[:200] + "…")
    assert "Tag it. Sign it." in shown and "release" not in world.last.system_text

    use(world, session, manage("edit", "release", content=skill_md("release", "Anew.", "To ship.")))
    skill = learned(world)["release"]
    assert (skill["written_by"], skill["files"]) == ("turn", {"notes/keys.md": "Use the team key."})
    started(world)
    assert "- release: To ship." in world.last.system_text

    use(world, session, manage("delete", "release", path="notes/keys.md"))
    assert learned(world)["release"]["files"] == {}
    use(world, session, manage("delete", "release"))
    assert learned(world) == {}


def test_a_bad_change_names_its_cause_and_leaves_the_skill_as_it_was(world):
    session = world.session(user="ana")
    use(world, session, create("release", body="Go. Go."))
    before = learned(world)
    attempts = {
        "exists already": create("release"),
        "occurs 2 times": manage("patch", "release", old_text="Go.", new_text=""),
        "occurs 0 times": manage("patch", "release", old_text="Stop.", new_text=""),
        "Make them equal": manage("patch", "release", old_text="name: release", new_text="name: other"),
        "front matter": manage("edit", "release", content="No front matter."),
        "needs content": manage("edit", "release"),
        "at most 100000": manage("create", "release", path="big.md", content="x" * 100_000),
        "lower-case": create("../up"),
        "no skill 'absent'": manage("delete", "absent"),
        "no file 'absent.md'": manage("delete", "release", path="absent.md"),
        "unknown field `file`": manage("delete", "release", file="absent.md"),
    }
    for cause, refusal in zip(attempts, use(world, session, *attempts.values()), strict=True):
        assert cause in refusal["error"]
    assert learned(world) == before


def test_no_path_leaves_a_skills_folder(world):
    world.write("skills/deploy/SKILL.md", skill_md("deploy"))
    paths = ["../../SOUL.md", str(world.home / "profiles/default/SOUL.md"), "a/../../x", "..\\x", "C:x"]
    session = world.session(user="ana")
    use(world, session, create("own"))

    attempts = [view("deploy", path=path) for path in paths]
    attempts += [manage("create", "own", path=path, content="x") for path in paths]

    assert {refusal["code"] for refusal in use(world, session, *attempts)} == {"invalid_skill_path"}
    assert ok(install(world, "new", files={"../x": "x"}), 422)["code"] == "invalid_skill_path"


@pytest.mark.parametrize("act", [use, review])
def test_neither_a_turn_nor_a_review_edits_a_protected_skill(world, act):
    world.write("skills/deploy/SKILL.md", skill_md("deploy"))
    session = started(world)
    ok(install(world, "unpublished"))

    for name in ("deploy", "unpublished"):
        refusals = act(
            world,
            session,
            create(name),
            manage("patch", name, old_text="one", new_text="two"),
            manage("edit", name, content=skill_md(name, "Other.")),
            manage("create", name, path="more.md", content="x"),
            manage("delete", name),
        )
        assert [refusal["code"] for refusal in refusals] == ["skill_protected"] * 5
    assert learned(world) == {}


@pytest.mark.parametrize("act", [use, review])
def test_a_turn_or_a_review_patches_a_pinned_skill_but_cannot_delete_it(world, act):
    session = world.session(user="ana")
    use(world, session, create("memory"))
    assert ok(world.http.patch("/users/ana/skills/memory", json={"pinned": True}))["pinned"]

    patched, deleted = act(
        world, session, manage("patch", "memory", old_text="one", new_text="two"), manage("delete", "memory")
    )

    assert (patched["success"], deleted["code"]) == (True, "skill_pinned")
    assert "Step two." in learned(world)["memory"]["content"]
    ok(world.http.delete("/users/ana/skills/memory"), 204)
    assert learned(world) == {}


@pytest.mark.store
def test_an_installed_skill_reaches_new_sessions_and_leaves_old_ones_warm(world):
    world.settings |= {"api_keys": "web:web-key", "admin_keys": "ops:ops-key"}
    world.http.headers["authorization"] = "Bearer web-key"
    old = started(world)
    ok(install(world, "refunds"), 403)
    ok(world.http.delete("/profiles/default/skills/refunds"), 403)
    world.http.headers["authorization"] = "Bearer ops-key"
    ok(install(world, "refunds"))
    ok(install(world, "refunds", files={"policy.md": "Thirty days."}))
    ok(world.http.put("/profiles/absent/skills/refunds", json={"content": skill_md("refunds")}), 404)

    assert world.turn(old, "Again.")["cache"]["prefix"] == "extended"
    assert use(world, world.session(), view("refunds", path="policy.md")) == ["Thirty days."]
    assert "- refunds: When to use it." in world.last.system_text

    ok(world.http.delete("/profiles/default/skills/refunds"), 204)
    ok(world.http.delete("/profiles/default/skills/refunds"), 404)
    started(world)
    assert "refunds" not in world.last.system_text


def test_learned_skills_are_bounded_and_listed_in_pages(world):
    *_, last, extra = use(
        world, world.session(user="ana"), *(create(f"s{n:02}") for n in range(MAX_SKILLS + 1))
    )
    assert (last["success"], extra["code"]) == (True, "too_many_skills")

    first = ok(world.http.get("/users/ana/skills?limit=30"))
    rest = ok(world.http.get(f"/users/ana/skills?limit=30&cursor={first['next_cursor']}"))
    assert [skill["name"] for skill in first["data"] + rest["data"]] == [
        f"s{n:02}" for n in range(MAX_SKILLS)
    ]
    assert rest["next_cursor"] is None


def test_a_skill_can_be_installed_without_front_matter(world):
    path = "/profiles/default/skills/brew"
    installed = ok(world.http.put(path, json={"description": "When to use it.", "content": "Step one."}))

    assert installed["content"] == skill_md("brew")
    assert ok(world.http.put(path, json={"content": "Step one."}), 422)["code"] == "invalid_skill"


def test_a_skill_sent_as_body_is_refused_by_name(world):
    refusal = ok(world.http.put("/profiles/default/skills/brew", json={"body": skill_md("brew")}), 422)

    assert {error["field"] for error in refusal["errors"]} == {"body", "content"}

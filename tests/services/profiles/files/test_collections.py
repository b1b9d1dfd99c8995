"""Skills load as published collections ship them."""

import pytest

from app.simulator import Call, Reply
from tests.support.world import ok


def skill(name, description="Does a thing."):
    return f"---\nname: {name}\ndescription: {description}\n---\nSteps of {name}.\n"


def loaded(world):
    warnings = world.refresh()["warnings"]
    return ok(world.http.get("/profiles"))["data"][0]["skills"], warnings


def test_a_collection_loads_whole_and_without_a_warning(world):
    long = "Use it often. " * 77 + "Really."
    for path, content in {
        "README.md": "# Our skills",
        "acme/package.json": "{}",
        "acme/docs/guide.md": "A guide.",
        "acme/skills/web/react/SKILL.md": skill("acme-react", long),
        "acme/skills/web/react/rules/hooks.md": "Call hooks first.",
        "acme/skills/web/react/logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
        "acme/skills/web/react/font.ttf": b"\0\1\0\0" * 100_000,
        "acme/skills/PDF_Tools/SKILL.md": skill("PDF Tools & More"),
        "acme/skills/nameless/SKILL.md": "---\ndescription: Use when: asked\nargument-hint: [a] [b]\n---\n",
    }.items():
        world.write(f"skills/{path}", content)
    (world.home / "profiles/default/skills/acme/skills/up").symlink_to("..")

    assert loaded(world) == (["acme-react", "nameless", "pdf-tools"], [])
    view = Call("skill_view", '{"name": "acme-react", "path": "rules/hooks.md"}')
    world.sim.script(Reply(calls=[view]), Reply("Done."))
    world.turn(world.session(), "Hello")
    assert f"- acme-react: {long}\n- nameless: Use when: asked\n" in world.last.system_text
    assert b"Call hooks first." in world.last.body


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"bad/SKILL.md": "No front matter"}, "bad/SKILL.md, line 1: must start with front matter"),
        ({"bad/SKILL.md": "---\nname: 'bad\n---\n"}, "not valid YAML"),
        ({"bad/SKILL.md": "---\nname: bad\n---\n"}, "has no description"),
        ({"bad/SKILL.md": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"}, "is binary"),
        ({"a/copy/SKILL.md": skill("good", "Another.")}, "skills/good/SKILL.md has the name good too"),
        ({"good/notes.md": b"Cut\0\0\0\x01"}, "notes.md: is skipped"),
        ({"empty/inside/notes.md": "x"}, "skills/empty: is not read"),
    ],
)
def test_one_bad_skill_is_a_warning(world, files, cause):
    for path, content in (files | {"good/SKILL.md": skill("good")}).items():
        world.write(f"skills/{path}", content)
    names, [warning] = loaded(world)
    assert names == ["good"]
    assert cause in warning

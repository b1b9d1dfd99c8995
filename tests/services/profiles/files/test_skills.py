import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from app.errors import Invalid
from app.services.profiles.files.skills import check_skill_path, parse_skill, render_skill

GOOD = "---\nname: a\ndescription: d\n---\nBody"


@given(st.sampled_from(["a-1", "no", "007"]), st.text(max_size=40), st.text("a -\n\r#é", max_size=20))
def test_a_rendered_skill_parses_back_to_itself(name, description, body):
    try:
        skill = parse_skill(f"---\nname: {name}\ndescription: {json.dumps(description)}\n---\n{body}")
    except Invalid:
        assume(False)
    assert parse_skill(render_skill(skill), name=name) == skill


def test_a_description_is_one_line_and_other_fields_are_allowed():
    text = "\ufeff---\nname: a\nmetadata: {v: 1}\ndescription: |\n  One\n  two\n---\nx\n---\n\ud800"
    skill = parse_skill(text.replace("\n", "\r\n"))
    assert (skill.description, skill.body) == ("One two", "x\n---\n\ufffd")


@pytest.mark.parametrize(
    ("front", "cause"),
    [
        ("", "has no name"),
        ("name: a", "has no description"),
        ("name: My Skill\ndescription: d", "line 2: name must be"),
        ("name: a--b\ndescription: d", "line 2: name must be"),
        (f"name: {'a' * 65}\ndescription: d", "line 2: name must be"),
        (f"name: a\ndescription: {'d' * 1025}", "line 3: description must be"),
        ("name: a\ndescription: [d]", "line 3: description must be given once, as text"),
        ("name: a\nname: b\ndescription: d", "line 3: name must be given once"),
        ("name: a\ndescription: Use when: asked", "line 3: front matter is not valid YAML"),
        ("name: a\ndescription: \x1b[32md", "line 3: front matter holds a control character"),
        ("name: " + "[" * 600, "not valid YAML"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_front_matter_is_explained(front, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        parse_skill(f"---\n{front}\n---\nBody")


@pytest.mark.parametrize(
    "path", ["", "..", "../a", "a/../../b", "/a", "..\\a", "C:a", "a/", "a\n", "skill.MD"]
)
def test_no_path_leaves_the_skills_folder(path):
    with pytest.raises(Invalid):
        check_skill_path(path)
    with pytest.raises(Invalid):
        parse_skill(GOOD, files={path: "x"})


def test_supporting_files_have_one_spelling():
    assert parse_skill(GOOD, files={".\\refs\\a.md": "x\r\ny\r\n"}).files == {"refs/a.md": "x\ny"}
    with pytest.raises(Invalid, match="twice"):
        parse_skill(GOOD, files={"a.md": "x", "A.md": "y"})

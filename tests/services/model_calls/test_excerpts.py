import json
import random

import pytest

from app.services.model_calls.excerpts import MAX_COMPARED, excerpt
from app.values.base import dumps
from tests.support.world import SOUL

PARAGRAPH = "Rule 7b: never guess a price. Ask for the order's number first.\n"


def changes(before, after, size=4000):
    found = excerpt(dumps({"text": before}), dumps({"text": after}), size)
    return [(run.kind, run.text) for run in found.runs if run.kind != "same"], found.partial


def tool(name):
    return {"name": name, "description": f"Does {name}.", "input_schema": {"type": "object"}}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (SOUL, SOUL.replace("Rule 8:", PARAGRAPH + "Rule 8:"), [("added", PARAGRAPH)]),
        (PARAGRAPH + SOUL, SOUL, [("removed", PARAGRAPH)]),
        ("Be kind and brief", "Be very kind and brief", [("added", "very ")]),
        ("C:\\new\nfolder", "C:\\new\tfolder", [("removed", "\n"), ("added", "\t")]),
        ("é" * 50_000 + " one", "é" * 50_000 + " two", [("removed", "one"), ("added", "two")]),
        (
            SOUL,
            SOUL.replace("3: answer plainly", "3: answer warmly", 1).replace("Rule 118", "Law 118"),
            [("removed", "plainly"), ("added", "warmly"), ("removed", "Rule"), ("added", "Law")],
        ),
    ],
    ids=["inserted", "deleted", "word", "escapes", "no sentences", "two edits"],
)
def test_only_what_changed_is_marked(before, after, expected):
    assert changes(before, after) == (expected, False)


@pytest.mark.parametrize("place", range(3))
def test_a_new_tool_strikes_out_none_of_the_others(place):
    tools = [tool("read"), tool("write")]
    [(kind, text)], _ = changes(tools, [*tools[:place], tool("erase"), *tools[place:]])
    assert kind == "added" and "Does erase." in text


def test_many_changes_are_cut_short_and_say_so():
    found, partial = changes(SOUL, SOUL.replace("plainly", "warmly"))
    assert partial and set(found) == {("removed", "plainly"), ("added", "warmly")}


def test_text_past_what_is_compared_is_never_marked():
    long = "".join(f"Sentence {number}. " for number in range(MAX_COMPARED // 5))
    assert changes(f"{long}End", f"{PARAGRAPH}{long}Fin") == ([("added", PARAGRAPH)], True)


def test_a_short_text_can_be_read_back_from_either_side_and_a_long_one_is_bounded():
    chance, words = random.Random(7), ["a ", "word. ", "\n", '"', "\\", "},", "ü", "longer word "]
    for _ in range(200):
        before, after = ("".join(chance.choices(words, k=5)) for _ in range(2))
        runs = excerpt(
            *(json.dumps(side, ensure_ascii=False).encode() for side in (before, after)), 4000
        ).runs
        for side, without in ((before, "added"), (after, "removed")):
            assert "".join(run.text for run in runs if run.kind != without) == f'"{side}"'
    for size, most in ((400, 1000), (4000, 7000)):
        before, after = ("".join(chance.choices(words, k=5000)).encode() for _ in range(2))
        assert sum(len(run.text) for run in excerpt(before, after, size).runs) < most

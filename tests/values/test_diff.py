import difflib
import random

import pytest

from app.values.diff import LineMatcher, unified_diff


def edited(rng, lines, pool):
    lines = list(lines)
    for _ in range(rng.randrange(6)):
        at = rng.randrange(len(lines) + 1)
        lines[at : at + rng.randrange(4)] = rng.choices(pool, k=rng.randrange(4))
    return lines


@pytest.mark.parametrize("at_once", [7, 10_000])
@pytest.mark.parametrize("distinct", [2, 5, 1000])
def test_the_edits_turn_one_text_into_the_other(distinct, at_once, monkeypatch):
    monkeypatch.setattr("app.values.diff.WINDOW_LINES", at_once)
    rng, pool = random.Random(distinct), [str(number) for number in range(distinct)]
    for _ in range(300):
        before = rng.choices(pool, k=rng.randrange(40))
        after = edited(rng, before, pool)
        rebuilt, position = [], 0
        for action, start, end, new_start, new_end in LineMatcher(before, after).get_opcodes():
            assert start == position
            rebuilt += before[start:end] if action == "equal" else after[new_start:new_end]
            position = end
        assert (rebuilt, position) == (after, len(before))


def test_a_diff_of_distinct_lines_is_the_one_that_difflib_writes():
    rng = random.Random(1)
    for _ in range(200):
        before = [f"Rule {number}" for number in range(rng.randrange(1, 40))]
        after = edited(rng, before, ["New"]) or [""]
        expected = difflib.unified_diff(before, after, "old", "new", lineterm="")
        found = unified_diff("\n".join(before), "\n".join(after), "old", "new")
        assert found == "".join(f"{line}\n" for line in expected)


@pytest.mark.parametrize("kept", ["Rule {}", "The same line", ""])
def test_only_the_changed_lines_of_a_long_text_are_shown(kept):
    before, after = (
        "\n".join(kept.format(number) if number % 3 else f"{word} {number}" for number in range(3000))
        for word in ("Old", "New")
    )
    changed = [line for line in unified_diff(before, after, "a", "b").split("\n")[2:-1] if line[0] in "+-"]
    assert changed == [f"{word} {number}" for number in range(0, 3000, 3) for word in ("-Old", "+New")]


def test_lines_that_only_moved_down_are_unchanged_in_a_text_longer_than_the_window():
    rules = [f"Rule {number}" if number % 4 else "" for number in range(25_000)]
    added = [f"New {number}" if number % 4 else "" for number in range(500)]
    diff = unified_diff("\n".join(["Old", *rules, "End"]), "\n".join([*added, *rules, *added]), "a", "b")
    assert [line for line in diff.split("\n")[2:-1] if line[0] == "-"] == ["-Old", "-End"]

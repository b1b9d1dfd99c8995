"""The checker that guards the whole suite must itself be able to fail."""

import json

import pytest

from app.simulator import Recorded
from tests.simulator.bodies import MARK, assistant, body, message, result, text, tool, use, user
from tests.support.parity import Expected, breaks, check, divergence, unaccounted

A = "anthropic"
ONE, TWO, OK = user("one"), user("two"), assistant("ok")


def sent(*history, turn="t1", purpose="turn", session="s", answered=True, wire=A, **fields):
    headers = {"x-client-request-id": f"{session}.{turn}.{purpose}"}
    raw = json.dumps(body(wire, *history, **fields)).encode()
    return Recorded(wire, "/", headers, raw, answered=answered)


def test_markers_and_per_call_fields_are_ignored():
    earlier = sent(
        user(text("a", **MARK), MARK | result()), system=[text("s", **MARK)], tools=[tool(A) | MARK]
    )
    per_call = {"stream": True, "max_tokens": 0, "temperature": 1, "diagnostics": {}, **MARK}
    later = sent(user(text("a"), result()), OK, system=[text("s")], tools=[tool(A)], **per_call)
    assert divergence(earlier, later) is None


@pytest.mark.parametrize(
    ("segment", "later"),
    [
        ("format", sent(ONE, OK, wire="chat")),
        ("model", sent(ONE, OK, model="Simulator")),
        ("settings (thinking)", sent(ONE, OK, thinking={"type": "adaptive"})),
        ("tools", sent(ONE, OK, tools=[tool(A)])),
        ("system", sent(ONE, OK, system="New.")),
        ("messages[0]", sent(TWO, OK)),
        ("messages[1]: missing", sent(ONE)),
    ],
)
def test_a_change_is_named(segment, later):
    assert divergence(sent(ONE, OK), later).startswith(segment)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"1.5", b"1.50"),
        (b"\\u00e9", "é".encode()),
        (b'"role": ', b'"role":'),
        (b'"x": 0, "y": 0', b'"y": 0, "x": 0'),
    ],
)
def test_equal_json_in_other_bytes_diverges(old, new):
    earlier, later = (sent(assistant(use(input={"n": 1.5, "s": "é", "x": 0, "y": 0}, **MARK))) for _ in "ab")
    later.body = later.body.replace(old, new)
    assert divergence(earlier, later).startswith("messages[0]")


def test_a_key_that_only_looks_like_a_marker_counts():
    assert divergence(sent(assistant(use(input={"a": 1, **MARK}))), sent(assistant(use(input={"a": 1}))))


@pytest.mark.parametrize("wire", ["responses", "chat"])
def test_leading_messages_are_the_system_segment(wire):
    def request(prompt, **marker):
        return sent(message("developer", text(prompt, **marker)), ONE, wire=wire)

    assert divergence(request("a", prompt_cache_breakpoint={"mode": "explicit"}), request("a")) is None
    assert divergence(request("a"), request("b")).startswith("system")


def broken(*requests, **options):
    return [requests.index(request) for request, _ in breaks(requests, **options)]


def test_side_requests_are_checked_but_set_no_baseline():
    review, other_session = sent(ONE, OK, user("review"), purpose="review"), sent(TWO, session="other")
    assert broken(sent(ONE), review, other_session, sent(ONE, OK, TWO, turn="t2")) == []
    assert broken(sent(ONE), sent(TWO, purpose="review")) == [1]


def test_only_a_title_may_be_overtaken_by_a_turn():
    turns, late = [sent(ONE), sent(ONE, OK, TWO)], (ONE, OK, user("Name it"))
    assert broken(*turns, sent(*late, purpose="title")) == []
    assert broken(sent(ONE, answered=False), turns[1], sent(*late, purpose="title")) == []
    assert broken(*turns, sent(*late, purpose="review")) == [2]
    assert broken(*turns, sent(TWO, purpose="title")) == [2]


def test_an_unanswered_request_sets_no_baseline():
    assert broken(sent(ONE, answered=False), sent(TWO, turn="t2")) == []


def test_a_retried_break_counts_once_and_another_break_counts_again():
    def attempt(system, answered):
        return sent(ONE, OK, TWO, turn="t2", system=system, answered=answered)

    assert broken(sent(ONE), attempt("B", False), attempt("B", False), attempt("B", True)) == [1]
    assert broken(sent(ONE), attempt("B", False), attempt("C", True)) == [1, 2]


def test_a_cause_excuses_only_its_own_request_and_the_parts_that_it_can_change():
    first, second = sent(ONE), sent(ONE, OK, TWO, turn="t2", system="New.")
    found = breaks([first, second])
    assert unaccounted(found, {second: ["system_prompt_rebuild"]}) == []
    assert unaccounted(found, {second: ["history_edit"], first: ["system_prompt_rebuild"]}) == found != []


def test_a_lost_turn_is_excused_only_when_declared():
    start = sent(ONE), sent(ONE, OK, TWO, turn="t2")
    assert broken(*start, sent(ONE, OK, user("three"), turn="t3")) == [2]
    assert broken(*start, sent(ONE, OK, user("three"), turn="t3"), uncommitted={"t2"}) == []
    assert broken(*start, sent(user("edited"), turn="t3"), uncommitted={"t2"}) == [2]
    assert broken(sent(ONE), sent(TWO, turn="t2", system="New."), uncommitted={"t1"}) == [1]


@pytest.mark.parametrize(
    ("declared", "cause", "complaint"),
    [
        ([], "system_prompt_rebuild", "^declared"),
        ([Expected("a review", purpose="review")], "system_prompt_rebuild", "^declared"),
        ([Expected("a refresh")], "history_edit", "history_edit for a change in system"),
        ([Expected("a refresh")], None, "not booked as declared"),
        ([Expected("a rewind", counted=False)], "system_prompt_rebuild", "not booked as declared"),
    ],
)
def test_a_break_must_be_the_declared_one_and_be_booked_with_its_cause(declared, cause, complaint):
    found = breaks([sent(ONE), sent(ONE, OK, TWO, turn="t2", system="New.")])
    check([Expected("a refresh")], found, {("s", None): "system_prompt_rebuild"})
    with pytest.raises(AssertionError, match=complaint):
        check(declared, found, {("s", None): cause})

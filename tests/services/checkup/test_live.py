"""The three calls of `warmprefix check --live`."""

import re

import pytest

from app.simulator import Call, Fault, Reply

GOOD = (Reply("Hello."), Reply(calls=[Call("get_code_word", id="call_1")]), Reply("It is marmalade."))
GATEWAY = {"kind": "openai-compatible", "model": "claude-sonnet-5-5"}


def test_three_calls_show_that_a_provider_answers_caches_and_calls_tools(warmprefix, world, kind):
    world.sim.script(*GOOD)
    lines = warmprefix("check", "--live", "--strict").ok.splitlines()

    first, second, third = world.sim.requests
    assert (first.cached_tokens, "stream" in first.json, second.json["stream"]) == (0, False, True)
    assert b"marmalade" in third.body
    assert lines[1].startswith("live: 3 calls")
    assert f"{second.input_tokens:,} in, {second.cached_tokens:,} cached" in lines[3]
    assert lines[5].startswith("live: the provider answers, caches and calls tools")
    assert world.sql("SELECT COUNT(*) FROM calls") == [(0,)]

    world.sim.script(*GOOD)
    assert warmprefix("check", "--live", "--strict").ok
    assert world.sim.requests[3].cached_tokens < 0.1 * first.input_tokens, "it read the first check's filler"


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-haiku-4-5"])
def test_the_prompt_is_long_enough_for_the_model_and_costs_no_more_than_was_said(warmprefix, world, model):
    world.profile(model=model)
    world.sim.script(*GOOD)
    out = warmprefix("check", "--live").ok

    said, spent = map(float, re.findall(r"\$([\d.]+)", out))
    assert 0 < spent < said < 0.1
    assert "answers, caches and calls tools" in out


def test_a_model_that_calls_no_tool_still_gets_a_tool_round(warmprefix, world, kind):
    assert "did not call the tool" in warmprefix("check", "--live").ok
    assert (world.last.status, world.last.body.count(b"call_check")) == (200, 2)


def test_a_cache_that_is_missed_fails_a_strict_check(warmprefix, world):
    replies = iter(GOOD)
    world.sim.responder = lambda _: world.sim.evict() or next(replies)
    ran = warmprefix("check", "--live", "--strict")
    assert (ran.status, ran.out.count("The cache was missed: 0 of")) == (1, 2)


def test_unreported_usage_is_not_taken_for_a_hit(warmprefix, world):
    world.profile(kind="openai-compatible")
    world.sim.responder = lambda _: Reply("Hello.", usage=False)
    out = warmprefix("check", "--live").ok
    assert "does not report cached tokens" in out
    assert "cost unknown" in out


def test_a_refused_key_is_an_error_after_one_call(warmprefix, world):
    world.sim.script(Fault(401, "Incorrect key sk-test-provider-key."))
    error = warmprefix("check", "--live").error
    assert "provider_misconfigured" in error
    assert "sk-test" not in error
    assert len(world.sim.requests) == 1


def test_claude_behind_a_gateway_is_warned_of_and_really_misses_without_markers(warmprefix, world):
    world.profile(**GATEWAY)
    out = warmprefix("check", "--live").ok
    assert "Set markers = true" in out
    assert "The cache was missed" in out

    world.profile(**GATEWAY, toml="[cache]\nmarkers = true")
    world.sim.script(*GOOD)
    assert "warning" not in warmprefix("check", "--live").ok


def test_a_call_in_the_first_reply_is_answered_before_the_second_question(warmprefix, world):
    world.sim.script(Reply(calls=[Call("get_code_word", id="call_0")]), *GOOD[1:])
    assert "answers, caches and calls tools" in warmprefix("check", "--live", "--strict").ok
    assert [request.body.count(b"marmalade") for request in world.sim.requests] == [0, 1, 2]


def test_a_model_that_refuses_fails_a_strict_check(warmprefix, world):
    world.sim.script(*GOOD[:2], Reply("No.", stop="refusal"))
    ran = warmprefix("check", "--live", "--strict")
    assert (ran.status, ran.out.count("The model refused to answer.")) == (1, 1)

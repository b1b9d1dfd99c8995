import pytest

from app.simulator import Reply
from tests.simulator.bodies import (
    HOUR,
    LONG,
    MARK,
    PATHS,
    assistant,
    body,
    call,
    message,
    output,
    result,
    text,
    tool,
    use,
    user,
)

A, R, C = PATHS
HI, OK, SYSTEM = user("hi"), assistant("ok"), message("system", "note")
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "made up"}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
REFUSED = [
    (A, body(A, seed=1), "seed: Extra inputs"),
    (A, body(A, user(*[text("a", **MARK)] * 5)), "maximum of 4"),
    (A, body(A, user(*[text("a", **MARK)] * 4, text("b")), **MARK), "maximum of 4"),
    (A, body(A, user(text("a", **HOUR)), **MARK), "another ttl"),
    (A, body(A, user(text("a", **MARK), text("b", **HOUR))), "must not come after"),
    (A, body(A, HI, assistant(THOUGHT | MARK), HI), "thinking.cache_control"),
    (A, body(A, user(text("", **MARK))), "non-empty"),
    (A, body(A, user(text(" \n"))), "non-empty"),
    (A, body(A, HI, assistant(), HI), "non-empty"),
    (A, body(A, HI, assistant(use()), user(text("first"), result())), "without `tool_result`"),
    (A, body(A, HI, assistant(use(input="x")), user(result())), "content[0].input"),
    (A, body(A, HI, assistant(use("a:1")), user(result("a:1"))), "content[0].id"),
    (A, body(A, user(use())), "cannot be in a `user`"),
    (A, body(A, tools=[tool(A), tool(A)]), "unique"),
    (A, body(A, SYSTEM, HI), "must follow a user"),
    (A, body(A, HI, SYSTEM, HI), "must follow a user"),
    (A, body(A, HI, OK, SYSTEM), "must follow a user"),
    (A, body(A, HI, SYSTEM, model="claude-sonnet-5"), "not supported on this model"),
    (A, body(A, HI, assistant(THOUGHT, text("ok")), HI), "Invalid `signature`"),
    (A, body(A, max_tokens=0, stream=True), "max_tokens: 0"),
    (A, body(A, thinking={"type": "enabled", "budget_tokens": 4096}), "budget_tokens"),
    (A, body(A, model="claude-opus-5-5", thinking={"type": "disabled"}), "type.disabled"),
    (A, body(A, model="claude-sonnet-5-5", thinking={"type": "disabled"}), "type.disabled"),
    (A, body(A, model="claude-sonnet-5-6", thinking={"type": "between_tools"}), "type.between_tools"),
    (A, body(A, tools=[{"name": "t", "input_schema": {"type": "object", "anyOf": [{}]}}]), "top level"),
    (R, body(R, model="gpt-5.6", tools=[tool(R) | {"parameters": {"oneOf": [{}]}}]), "top level"),
    (
        R,
        body(R, model="gpt-5.6", tools=[tool(R) | {"parameters": {"properties": {"a": {"type": "array"}}}}]),
        "missing items",
    ),
    (A, body(A, model="claude-opus-5-5", tools=[tool(A)], tool_choice={"type": "any"}), "forced tool"),
    (R, body(R, seed=1), "Unknown parameter: 'seed'"),
    (R, body(R, HI, REASONING | {"encrypted_content": "made up"}, OK), "could not be verified"),
    (R, body(R, HI, REASONING, HI), "required following item"),
    (R, body(R, HI, assistant({"type": "input_text", "text": "ok"})), "output_text"),
    (R, body(R, {"role": "user"}), "input[0].content"),
    (R, body(R, model="gpt-5.5", prompt_cache_options={"ttl": "30m"}), "not supported on this model"),
    (R, body(R, model="gpt-6.2", max_output_tokens=1), "max_output_tokens"),
    (C, body(C, HI, call(C, arguments='{"a":'), output(C)), "not valid JSON"),
    (C, body(C, HI, {"role": "assistant"}, HI), "content"),
    (C, body(C, HI, SYSTEM, model="Qwen/Qwen3.5-9B"), "at the beginning"),
    (C, body(C, HI, OK, HI, model="deepseek-v4", tools=[tool(C)]), "reasoning_content"),
    (C, body(C, model="gpt-5.6", tools=[tool(C)], reasoning_effort="low"), "/v1/responses"),
    (C, body(C, stream_options={"include_usage": True}), "stream_options"),
]


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


@pytest.mark.parametrize(("wire", "sent", "why"), REFUSED, ids=[f"{wire}: {why}" for wire, _, why in REFUSED])
def test_what_a_provider_refuses_is_refused(post, wire, sent, why):
    response = post(wire, sent)
    assert why in refusal(response)
    assert response.json()["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("model", ["simulator", "claude-opus-4-8", "claude-haiku-5-5", "claude-fable-5"])
def test_a_well_placed_system_message_is_accepted(served, model):
    assert served(A, body(A, HI, SYSTEM, OK, HI, SYSTEM, model=model)).answered


def test_calls_and_results_must_pair_once(post, wire):
    pair = call(wire), output(wire)
    assert post(wire, body(wire, HI, *pair)).status_code == 200
    for broken in ([call(wire)], [call(wire), HI], [output(wire)], [*pair, output(wire)], [*pair, *pair]):
        assert "tool" in refusal(post(wire, body(wire, HI, *broken)))


@pytest.mark.parametrize("name", ["a.b", "", "a\n", "a" * 129])
def test_a_bad_tool_name_is_refused(post, wire, name):
    assert "name" in refusal(post(wire, body(wire, tools=[tool(wire, name)])))


@pytest.mark.parametrize("raw", [b"{", b"[]", b'{"model":"\\ud800"}', b'{"model":"\xff"}', b"[" * 100_000])
def test_invalid_json_is_refused_and_consumes_no_step(http, sim, post, wire, raw):
    sim.script(Reply("Scripted."))
    assert "not valid JSON" in refusal(http.post(PATHS[wire], content=raw))
    assert "Scripted." in post(wire, body(wire)).text
    assert [request.status for request in sim.requests] == [400, 200]


def test_the_window_and_the_body_cap_are_enforced(sim, post, wire):
    sim.context_window = 1000
    overflow = post(wire, body(wire, user(LONG)))
    assert overflow.status_code == 400
    assert ("prompt is too long" if wire == A else "context_length_exceeded") in overflow.text
    sim.max_body_bytes = 1000
    assert "bytes" in refusal(post(wire, body(wire, user(LONG))), 413)
    assert post(wire, body(wire)).status_code == 200


def test_the_newer_anthropic_version_takes_no_sampling(post):
    sent = body(A, temperature=0)
    assert post(A, sent).status_code == 200
    assert "temperature" in refusal(post(A, sent, headers={"anthropic-version": "2026-10-21"}))


def thinking_history(post, model):
    history = [HI]
    for _ in range(3):
        content = post(A, body(A, *history, model=model, thinking={"type": "adaptive"})).json()["content"]
        history += [assistant(*content), HI]
    return history


@pytest.mark.parametrize(("model", "status"), [("claude-fable-5-2", 400), ("claude-opus-4-8", 200)])
def test_thinking_is_bound_to_its_prefix_on_some_models(post, model, status):
    history = thinking_history(post, model)
    assert post(A, body(A, user(text("hi", **MARK)), *history[1:], model=model)).status_code == 200
    for edited in (
        body(A, *history, model=model, system="New."),
        body(A, *history, model=model, tools=[tool(A)]),
        body(A, user("edited"), *history[1:], model=model),
    ):
        response = post(A, edited)
        assert response.status_code == status
        assert ("bound to a different conversation" in response.text) == (status == 400)


@pytest.mark.parametrize(("dropped", "status"), [([1], 200), ([5], 200), ([1, 3, 5], 200), ([3], 400)])
def test_bound_thinking_may_be_omitted_but_without_gaps(post, dropped, status):
    history = thinking_history(post, "claude-fable-5-2")
    for index in dropped:
        del history[index]["content"][0]
    assert post(A, body(A, *history, model="claude-fable-5-2")).status_code == status


def test_edited_thinking_is_refused(post):
    history = thinking_history(post, "simulator")
    history[3]["content"][0]["thinking"] += " "
    assert "messages.3.content.0: Invalid `signature`" in refusal(post(A, body(A, *history)))


def test_unstored_reasoning_must_come_back_encrypted(post):
    items = post(R, body(R, store=False, reasoning={"effort": "low"})).json()["output"]
    assert post(R, body(R, HI, *items, HI, store=False)).status_code == 200
    del items[0]["encrypted_content"]
    assert "not persisted" in refusal(post(R, body(R, HI, *items, HI, store=False)), 404)


def test_deepseek_accepts_its_own_reply_back(post):
    fields = {"model": "deepseek-v4", "tools": [tool(C)]}
    reply = post(C, body(C, **fields)).json()["choices"][0]["message"]
    assert post(C, body(C, HI, reply, HI, **fields)).status_code == 200

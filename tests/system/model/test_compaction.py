"""A compaction on a real KV cache."""

from tests.support.world import ok


def test_the_summary_request_reads_the_conversation_from_the_real_cache(world, llama):
    # The test model rambles. The grammar ends each of its replies, the summary included, after a few words.
    limits = """context_window = 700
max_output_tokens = 48
extra = { temperature = 0, grammar = 'root ::= [A-Z] [a-z ]{12,24} "."' }"""
    world.profile(kind="openai-compatible", url=f"{llama}/v1", soul="Answer briefly.", provider=limits)
    session, turns = world.session(), []
    while not (turns and turns[-1]["cache"]["cause"]):
        assert len(turns) < 10
        turns.append(world.turn(session, f"Remember that crate {len(turns)} holds " + "red apples, " * 12))
    *_, before, after = turns
    assert after["cache"]["cause"] == "compression"
    assert after["usage"]["input_tokens"] < before["usage"]["input_tokens"]

    [(asked, cached)] = world.sql(
        "SELECT input_tokens, cached_tokens FROM calls WHERE purpose = 'compaction'"
    )
    print(f"previous request: {before['usage']['input_tokens']}; summary request: {asked}, cached: {cached}")
    assert cached >= before["usage"]["input_tokens"]

    following = world.turn(session, "Go on.")
    assert following["usage"]["cached_tokens"] >= after["usage"]["input_tokens"]
    assert ok(world.http.get(f"/sessions/{session}"))["totals"]["compactions"] == 1

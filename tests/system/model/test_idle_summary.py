"""An idle summary on a real KV cache."""

from tests.support.idle import VISIT


def test_the_summary_reads_the_real_cache_and_a_cold_return_prefills_less_than_half(world, llama):
    # The test model rambles. The grammar ends each of its replies, the summary included, after a few words.
    grammar = 'root ::= [A-Z] [a-z ]{12,24} "."'
    limits = f"max_output_tokens = 48\nextra = {{ temperature = 0, grammar = '{grammar}' }}"
    idle = '[cache]\nlifetime = "5m"\n[compaction]\nwhen_idle = 600'
    world.profile(
        kind="openai-compatible", url=f"{llama}/v1", soul="Answer briefly.", toml=idle, provider=limits
    )
    session = world.session()
    for number in range(9):
        before = world.turn(session, f"Remember that crate {number} holds " + "red apples, " * 20)["usage"]

    world.clock.advance(VISIT)
    world.settle()
    [(asked, cached)] = world.sql(
        "SELECT input_tokens, cached_tokens FROM calls WHERE purpose = 'idle_summary'"
    )
    assert cached >= before["input_tokens"]

    world.clock.advance(1000)
    back = world.turn(session, "Go on.")
    print(
        f"last request: {before['input_tokens']}; summary: {asked}, cached: {cached}; return: {back['usage']}"
    )
    assert (back["cache"]["cause"], back["cache"]["also"]) == ("cache_expired", ["compression"])
    assert back["usage"]["input_tokens"] < before["input_tokens"] / 2

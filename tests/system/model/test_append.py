"""An `append` refresh against a real KV cache."""

import pytest

from tests.support.world import KINDS

SOUL = "".join(f"Rule {number}: answer plainly and briefly.\n" for number in range(10))


@pytest.mark.parametrize("wire", KINDS)
def test_an_append_refresh_keeps_the_real_cache(world, llama, wire):
    soul = SOUL.replace("briefly", f"briefly ({wire})")  # the server remembers other tests' prompts
    world.profile(
        kind=wire,
        model="local-model",
        soul=soul,
        url=llama + KINDS[wire][1],
        provider="max_output_tokens = 8",
    )
    session = world.session()
    first = world.turn(session, "Name a colour.")["usage"]
    world.write("SOUL.md", soul.replace("Rule 0: answer plainly", "Rule 0: answer in French"))

    report = world.refresh(mode="append")
    appended = world.turn(session, "Name another.")
    following = world.turn(session, "And a third.")["usage"]

    assert (appended["epoch"], appended["cache"]["cause"]) == (report["epoch"], None)
    assert appended["usage"]["cached_tokens"] >= 0.98 * first["input_tokens"]
    assert following["cached_tokens"] >= 0.98 * appended["usage"]["input_tokens"]
    [(notes,)] = world.sql(
        "SELECT COUNT(*) FROM entries WHERE CAST(fragment AS TEXT) LIKE '%> Rule 0: answer in French%'"
    )
    assert notes == 1
    assert world.metric("cache_breaks_total") == 0

    # The same edit, applied to the prompt, shows that this cache can be lost.
    world.refresh()
    rebuilt = world.turn(session, "And a fourth.")
    assert rebuilt["cache"]["cause"] == "system_prompt_rebuild"
    assert rebuilt["usage"]["cached_tokens"] < 0.2 * following["input_tokens"]

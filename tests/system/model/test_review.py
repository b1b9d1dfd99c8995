"""A review, and the turn after it, reuse the parent's tokens in llama.cpp's real KV cache."""

from tests.support.world import ok

SOUL = "".join(f"Rule {number}: answer plainly.\n" for number in range(30))


def test_the_review_and_the_parents_next_turn_reuse_the_parents_tokens(world, llama):
    world.profile(
        kind="openai-compatible",
        url=f"{llama}/v1",
        soul=SOUL,
        toml='toolsets = ["memory"]\n[review]\nmax_steps = 1',
        provider="max_output_tokens = 8\nextra = { temperature = 0 }",
    )
    session = world.session(user="ana")
    # Most of the prompt is history, so that a hit on the system prompt alone cannot pass.
    world.turn(session, "I grow " + ", ".join(f"{number} tomatoes" for number in range(60)) + ". Say hello.")
    parent = world.turn(session, "Say hello again.")["usage"]["input_tokens"]

    ok(world.http.post(f"/sessions/{session}/review"), 202)
    world.settle()
    following = world.turn(session, "And once more.")

    [(review,)] = world.sql("SELECT cached_tokens FROM calls WHERE purpose = 'review'")
    print(
        f"of {parent} tokens, the review reused {review}, the next turn {following['usage']['cached_tokens']}"
    )
    assert review >= 0.95 * parent
    assert following["usage"]["cached_tokens"] >= 0.95 * parent
    assert following["cache"]["cause"] is None

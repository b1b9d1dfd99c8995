"""A title, a review, and the turns after them reuse the parent's tokens in llama.cpp's real KV cache."""

from tests.support.world import ok

SOUL = "".join(f"Rule {number}: answer plainly.\n" for number in range(30))


def test_a_title_a_review_and_the_next_turns_reuse_the_parents_tokens(world, llama):
    world.profile(
        kind="openai-compatible",
        url=f"{llama}/v1",
        soul=SOUL,
        toml='auto_title = true\ntoolsets = ["memory"]\n[review]\nmax_steps = 1',
        provider="max_output_tokens = 8\nextra = { temperature = 0 }",
    )
    session = world.session(user="ana")
    # Most of the prompt is history, so that a hit on the system prompt alone cannot pass.
    crop = ", ".join(f"{number} tomatoes" for number in range(60))
    first = world.turn(session, f"I grow {crop}. Say hello.")["usage"]["input_tokens"]
    world.settle()
    second = world.turn(session, "Say hello again.")
    parent, after_title = second["usage"]["input_tokens"], second["usage"]["cached_tokens"]

    [(title,)] = world.sql("SELECT cached_tokens FROM calls WHERE purpose = 'title'")
    name = ok(world.http.get(f"/sessions/{session}"))["title"]
    print(f"of {first} tokens, the title {name!r} reused {title}, the next turn {after_title}")
    assert name and min(title, after_title) >= 0.95 * first
    assert second["cache"]["cause"] is None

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

"""A rehearsal on a real KV cache."""

from tests.support.rehearsals import rehearse

SOUL = "".join(f"Rehearsed rule {number}: be brief.\n" for number in range(6))


def test_a_rehearsal_on_a_real_model_reads_its_own_earlier_requests_from_cache(world, llama):
    profile = {"kind": "openai-compatible", "url": f"{llama}/v1", "toml": "turn_clock = false"}
    world.profile(soul=SOUL, provider="max_output_tokens = 8", **profile)
    first, second = world.session(), world.session()
    for session, said in ((first, "Name a colour."), (second, "Name a river."), (first, "Name another.")):
        world.turn(session, said)
    world.write("SOUL.md", f"Answer in French.\n{SOUL}")

    report = rehearse(world)

    assert [pair["input"] for pair in report["data"]] == ["Name a colour.", "Name another.", "Name a river."]
    cold, following, other = replies = [pair["after"] for pair in report["data"]]
    print([f"{reply['cached_tokens']} of {reply['input_tokens']}" for reply in replies])
    assert report["passed"] and all(reply["text"] for reply in replies)
    assert cold["cached_tokens"] < 0.2 * cold["input_tokens"]
    assert following["cached_tokens"] >= 0.98 * cold["input_tokens"]
    assert other["cached_tokens"] >= 0.9 * other["input_tokens"]
    assert world.metric("cache_breaks_total") == 0

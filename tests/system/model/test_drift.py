"""A client with a clock at the top of its system prompt, on a real KV cache."""

import httpx

from tests.support.chat_client import PATH, user
from tests.support.llama import llama_server
from tests.support.world import ok

RULES = "".join(f"Rule {number}: be exact about prices and delivery dates.\n" for number in range(30))
QUESTIONS = ("Do you sell tea?", "What does it cost?", "When would it arrive?", "Thank you.")


def converse(http, model):
    """For each later request: its time, the tokens reused, and the tokens of the request before it."""
    history, previous = [], None
    for minute, question in enumerate(QUESTIONS):
        time = f"The time is 10:{minute:02}."
        history.append(user(question))
        messages = [{"role": "system", "content": f"{time}\n{RULES}"}, *history]
        body = {"model": model, "messages": messages, "max_tokens": 8, "temperature": 0}
        completion = ok(http.post(PATH, json=body, timeout=300))
        history.append(completion["choices"][0]["message"])
        if previous is not None:
            yield time, completion["usage"]["prompt_tokens_details"]["cached_tokens"], previous
        previous = completion["usage"]["prompt_tokens"]


def test_a_clock_breaks_the_cache_directly_but_not_through_warmprefix(world, monkeypatch):
    monkeypatch.setenv("LLAMA_SERVER_SLOTS_DEBUG", "1")  # makes /slots show the prompt that the model read
    with llama_server(thin=True) as llama, httpx.Client(base_url=llama, trust_env=False) as http:
        world.profile(kind="openai-compatible", url=f"{llama}/v1", soul="", toml="turn_clock = false")
        through = []
        for time, reused, previous in converse(world.http, "default"):
            through.append((time, reused, previous))
            assert time in ok(http.get("/slots"))[0]["prompt"]
        direct = list(converse(http, "smol"))

    for name, rows in (("direct", direct), ("through warmprefix", through)):
        print(name, *(f"{reused}/{previous} ({reused / previous:.1%})" for _, reused, previous in rows))
    assert all(reused < 0.1 * previous for _, reused, previous in direct)
    assert all(reused >= 0.98 * previous for _, reused, previous in through)
    assert world.metric("drift_absorbed_total") == len(QUESTIONS) - 1
    assert world.metric("cache_breaks_total") == 0

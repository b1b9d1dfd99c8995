"""A client with a clock at the top of its prompt, through the relay, on a real KV cache."""

import httpx
import pytest

from tests.support.llama import llama_server
from tests.support.relay import PROTOCOLS, Agent, booked
from tests.support.world import ok

RULES = "".join(f"Rule {number}: be exact about prices and delivery dates.\n" for number in range(30))
QUESTIONS = ("Do you sell tea?", "What does it cost?", "When would it arrive?", "Thank you.")


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLAMA_SERVER_SLOTS_DEBUG", "1")  # makes /slots show the prompt that the model read
        with llama_server(thin=True) as url:
            yield url


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("repairs", ["[]", '["clock"]'])
def test_the_clock_repair_keeps_the_cache_and_the_time(world, server, protocol, repairs):
    world.profile(kind="openai-compatible", url=f"{server}/v1", toml=f"[relay]\nrepairs = {repairs}")
    agent = Agent(world, protocol, tools=(), markers=False)
    agent.fields = {
        "model": "smol",
        "temperature": 0,
        "max_output_tokens" if protocol == "responses" else "max_tokens": 8,
    }
    for minute, question in enumerate(QUESTIONS):
        agent.system = f"The time is 10:{minute:02}.\nYou speak {protocol}, {repairs}.\n{RULES}"
        agent.say(question)
        prompt = ok(httpx.get(f"{server}/slots", trust_env=False))[0]["prompt"]
        echoes = str(agent.history[:-1]).count("The time is")  # the model may repeat what it is told
        assert prompt.count("The time is") - echoes == prompt.count(f"The time is 10:{minute:02}.") == 1

    sizes, cached, causes = zip(*booked(world, "input_tokens, cached_tokens, cause"), strict=True)
    shares = [reused / previous for reused, previous in zip(cached[1:], sizes, strict=False)]
    print(protocol, repairs, *(f"{share:.1%}" for share in shares))
    if repairs == "[]":
        assert max(shares) < 0.1 and causes == (None, *["system_prompt_rebuild"] * 3)
    else:
        assert min(shares) >= 0.9 and not any(causes)
    assert len(set(agent.sessions)) == 1

"""LangChain costs no more through /v1 than it does directly. The tokens and their prices are simulated."""

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI

from app.simulator import Reply
from benchmarks.cache.workload import PRICES
from tests.support.chat_client import breaks, sessions
from tests.support.world import KINDS

PROMPT = "".join(f"Rule {number:03}: be exact about prices, and dates.\n" for number in range(455))
"""5,000 tokens."""


def converse(url, model, retrieves):
    chat, history = ChatOpenAI(model=model, base_url=url, api_key="unused", use_responses_api=False), []
    for turn in range(20):
        question = HumanMessage(f"Question {turn}: {'what does it cost? ' * 10}")
        passages = [SystemMessage(f"Passages for question {turn}: {'tea costs four. ' * 80}")] * retrieves
        history += [question, chat.invoke([SystemMessage(PROMPT), *history, *passages, question])]


def cost(requests):
    def of(request):
        plain = request.input_tokens - request.cached_tokens - request.cache_write_tokens
        tokens = (plain, request.cached_tokens, request.cache_write_tokens, request.output_tokens)
        return sum(
            n * PRICES[name]
            for n, name in zip(tokens, ("input", "cached", "cache_write", "output"), strict=True)
        )

    return sum(map(of, requests)) / 1e6


@pytest.mark.parametrize("retrieves", [False, True])
@pytest.mark.parametrize("provider", ["openai", "openai-compatible"])
def test_langchain_pays_at_most_two_percent_more(world, provider, retrieves):
    world.profile(kind=provider, soul="", toml="turn_clock = false")
    world.expect_break("the first passages stand with the prompt, and are a part of it", times=retrieves)
    direct, url = world.provider()
    direct.responder = world.sim.responder = lambda request: Reply("It costs four. " * 25)

    converse(f"{url}/v1", KINDS[provider][0], retrieves)
    converse(f"{world.url}/v1", "default", retrieves)

    print(f"{provider}, {retrieves=}: {cost(world.sim.requests) / cost(direct.requests):.3f} of direct")
    assert cost(world.sim.requests) <= 1.02 * cost(direct.requests)
    assert (len(sessions(world)), breaks(world)) == (1, retrieves)

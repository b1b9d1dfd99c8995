"""Real clients, unmodified, against the compatible endpoint."""

import os
import subprocess

import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from app.simulator import Call, Fault, Reply
from tests.support.chat_client import SYSTEM, breaks, tool, user
from tests.support.process import python_module


@pytest.fixture
def sdk(world):
    with openai.OpenAI(base_url=f"{world.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def assert_one_warm_session(world, requests):
    assert len(world.sim.requests) == requests
    assert len({request.session_id for request in world.sim.requests}) == 1
    assert world.last.cached_tokens > 0
    assert breaks(world) == 0


def test_the_openai_sdk_streams_a_tool_round_and_goes_on(world, kind, sdk):
    world.sim.script(Reply("Looking.", calls=[Call("weather", '{"city": "Oslo"}')]), Reply("Rain.", chunks=3))
    asking = {"model": "default", "tools": [tool("weather")]}
    messages = [{"role": "developer", "content": SYSTEM}, user("Weather in Oslo?")]

    with sdk.chat.completions.stream(messages=messages, **asking) as stream:
        message = stream.get_final_completion().choices[0].message
    [call] = message.tool_calls
    assert (message.content, call.function.arguments) == ("Looking.", '{"city": "Oslo"}')

    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    chunks = sdk.chat.completions.create(messages=messages, stream=True, **asking)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == "Rain."

    messages += [{"role": "assistant", "content": text}, user("Thanks")]
    usage = sdk.chat.completions.create(messages=messages, **asking).usage
    assert usage.prompt_tokens_details.cached_tokens == world.last.cached_tokens
    assert_one_warm_session(world, 3)


def test_the_openai_sdk_lists_models_and_parses_structured_output(world, kind, sdk):
    class City(BaseModel):
        name: str

    world.sim.script(Reply('{"name": "Oslo"}'))
    completion = sdk.chat.completions.parse(model="default", messages=[user("A city")], response_format=City)
    assert completion.choices[0].message.parsed == City(name="Oslo")
    assert b'"json_schema"' in world.last.body
    assert [model.id for model in sdk.models.list()] == ["default"]


def test_the_openai_sdk_raises_its_own_errors(world, sdk):
    def ask(**changes):
        return sdk.chat.completions.create(**{"model": "default", "messages": [user("hi")], **changes})

    with pytest.raises(openai.NotFoundError) as missing:
        ask(model="nothing")
    assert (missing.value.code, missing.value.param) == ("model_not_found", "model")
    with pytest.raises(openai.UnprocessableEntityError, match="`n` is not supported"):
        ask(n=2)

    world.sim.script(*[Fault(503)] * 3, Fault(cut=True))
    with pytest.raises(openai.InternalServerError):
        ask(stream=True)
    stream = ask(stream=True)
    with pytest.raises(openai.APIError):
        list(stream)


def test_the_llm_command_line_continues_a_conversation(world, tmp_path):
    (tmp_path / "extra-openai-models.yaml").write_text(
        f"- model_id: warm\n  model_name: default\n  api_base: {world.url}/v1\n"
    )

    def llm(*arguments):
        return subprocess.run(
            [*python_module("llm"), *arguments],
            env={"PATH": os.environ["PATH"], "LLM_USER_PATH": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout.strip()

    world.sim.script(Reply("Hello, Ann.\n"), Reply("Ann."))
    assert llm("-m", "warm", "-s", SYSTEM, "I am Ann.") == "Hello, Ann."
    assert llm("--continue", "Who am I?") == "Ann."
    assert_one_warm_session(world, 2)


def test_a_pydantic_ai_agent_uses_tools_under_changing_instructions(world, kind):
    provider = OpenAIProvider(base_url=f"{world.url}/v1", api_key="unused")
    agent, minutes = (
        Agent(OpenAIChatModel("default", provider=provider), instructions=SYSTEM),
        iter(range(60)),
    )

    @agent.instructions
    def clock():
        return f"The time is 10:{next(minutes):02}."

    @agent.tool_plain
    def weather(city: str) -> str:
        return f"Rain in {city}"

    async def converse():
        async with provider.client:
            first = await agent.run("Weather in Oslo and Rome?")
            second = await agent.run("Thanks", message_history=first.all_messages())
        return first.output, second.output

    calls = [Call("weather", '{"city":  "Oslo"}'), Call("weather", '{"city": "Rome"}')]
    world.sim.script(Reply("Looking.", calls=calls), Reply("Rain in both."), Reply("Welcome."))
    assert world.run(converse()) == ("Rain in both.", "Welcome.")
    assert b"Rain in Rome" in world.last.body
    assert "The time is 10:02." in world.last.last_text
    assert_one_warm_session(world, 3)

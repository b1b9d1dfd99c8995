"""The vendors' Python SDKs, unmodified, through the relay. Each runs as a process of its own."""

import pytest

from tests.support.client_runs import KEY, assert_works_alike
from tests.support.process import python_program

AGENTS = '''
import sys
from pathlib import Path
from agents import Agent, Runner, SQLiteSession, function_tool

@function_tool
def read(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()

agent = Agent("clerk", instructions="Fetch notes.", tools=[read], model="gpt-6.2-sol")
print(Runner.run_sync(agent, sys.argv[1], session=SQLiteSession("chat", "chat.db")).final_output)
'''

ANTHROPIC = '''
import json, sys
from pathlib import Path
from anthropic import Anthropic, beta_tool

@beta_tool
def read(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()

client = Anthropic()
settings = {"model": "claude-sonnet-5-5", "max_tokens": 100, "tools": [read]}
saved = Path("chat.json")
messages = json.loads(saved.read_text()) if saved.exists() else []
messages.append({"role": "user", "content": sys.argv[1]})
runner = client.beta.messages.tool_runner(messages=messages, **settings, **json.loads(sys.argv[2]))
for reply in runner:
    messages.append({"role": "assistant", "content": [block.to_dict() for block in reply.content]})
    if results := runner.generate_tool_call_response():
        messages.append(results)
saved.write_text(json.dumps(messages))
print(reply.content[0].text)
'''


def read(file):
    return "read", {"path": str(file)}


def test_the_agents_sdk(world, tmp_path):
    def client(place, prompt, resume):
        variables = {"OPENAI_BASE_URL": f"{place.url}/v1", "OPENAI_API_KEY": KEY}
        return place.run(*python_program(AGENTS), prompt, OPENAI_AGENTS_DISABLE_TRACING="1", **variables)

    assert assert_works_alike(world, tmp_path, "responses", read, client) == []


@pytest.mark.parametrize("options", ["{}", '{"thread": false}'])
def test_the_anthropic_sdks_tool_runner(world, tmp_path, options):
    def client(place, prompt, resume):
        variables = {"ANTHROPIC_BASE_URL": place.url, "ANTHROPIC_API_KEY": KEY}
        return place.run(*python_program(ANTHROPIC), prompt, options, **variables)

    assert assert_works_alike(world, tmp_path, "messages", read, client) == []

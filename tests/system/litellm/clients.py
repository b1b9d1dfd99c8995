"""A chat on each of the vendors' SDKs, which keeps its own history as their manuals show."""

import json

from anthropic import Anthropic
from openai import OpenAI

from tests.support.world import SOUL

PROXY_KEY = "sk-dummy-key-of-the-proxy-0123456789"
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_TOOL = {"name": "weather", "description": "Get the weather."}


class Chat:
    """`say` runs the tool until the model answers. `cached` has the cache reads that each reply reported."""

    def __init__(self, url, model, user, *, stream=False, headers=None):
        self.url, self.model, self.user, self.stream = url, model, user, stream
        self.options = {"api_key": PROXY_KEY, "max_retries": 0, "default_headers": headers}
        self.history, self.cached = [], []

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        while (answer := self.send()) is None:
            pass
        return answer


def weather(city):
    return f"It rains in {city}."


class Completions(Chat):
    def send(self):
        request = {
            "model": self.model,
            "user": self.user,
            "messages": [{"role": "system", "content": SOUL}, *self.history],
            "tools": [{"type": "function", "function": _TOOL | {"parameters": _SCHEMA}}],
        }
        with OpenAI(base_url=f"{self.url}/v1", **self.options) as client:
            if self.stream:
                with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as got:
                    reply = got.get_final_completion()
            else:
                reply = client.chat.completions.create(**request)
        message = reply.choices[0].message
        self.cached.append(reply.usage.prompt_tokens_details.cached_tokens)
        self.history.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            result = weather(**json.loads(call.function.arguments))
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return None if message.tool_calls else message.content


class Responses(Chat):
    def send(self):
        request = {
            "model": self.model,
            "user": self.user,
            "store": False,
            "input": [{"role": "system", "content": SOUL}, *self.history],
            "tools": [{"type": "function", "parameters": _SCHEMA} | _TOOL],
        }
        with OpenAI(base_url=f"{self.url}/v1", **self.options) as client:
            if self.stream:
                *_, last = client.responses.create(**request, stream=True)
                reply = last.response
            else:
                reply = client.responses.create(**request)
        self.cached.append(reply.usage.input_tokens_details.cached_tokens)
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            result = weather(**json.loads(call.arguments))
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return None if calls else reply.output_text


class Messages(Chat):
    def send(self):
        request = {
            "model": self.model,
            "max_tokens": 200,
            "metadata": {"user_id": self.user},
            "system": SOUL,
            "messages": self.history,
            "tools": [_TOOL | {"input_schema": _SCHEMA}],
        }
        with Anthropic(base_url=self.url, **self.options) as client:
            if self.stream:
                with client.messages.stream(**request) as got:
                    reply = got.get_final_message()
            else:
                reply = client.messages.create(**request)
        self.cached.append(reply.usage.cache_read_input_tokens or 0)
        self.history.append({"role": "assistant", "content": reply.content})
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if results:
            self.history.append({"role": "user", "content": results})
        return None if results else "".join(block.text for block in reply.content)

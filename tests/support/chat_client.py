"""A chat client of the usual sort: it keeps the history itself, and resends all of it."""

import copy
import json

from tests.support.world import ok

PATH = "/v1/chat/completions"
SYSTEM = "".join(f"Shop rule {number}: be exact about prices and delivery dates.\n" for number in range(30))


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def result(call, text):
    return {"role": "tool", "tool_call_id": call["id"], "content": text}


def tool(name):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": schema}}


class Client:
    def __init__(self, world, system=SYSTEM, name=None, key=None, **body):
        self.world, self.system, self.name, self.key = world, system, name, key
        self.body = {"model": "default", **body}
        self.history = []
        self.session = self.completion = None

    def post(self, *messages, headers=None, **body):
        """Send the history and these messages, and remember nothing."""
        prompt = [system(self.system)] if self.system else []
        given = {"X-Session-Id": self.name, "Authorization": self.key and f"Bearer {self.key}"}
        return self.world.http.post(
            PATH,
            json={**self.body, "messages": [*prompt, *self.history, *messages], **body},
            headers={name: value for name, value in given.items() if value} | (headers or {}),
        )

    def send(self, *messages, **body):
        response = self.post(*messages, **body)
        self.completion, self.session = ok(response), response.headers["x-session-id"]
        self.history += [*messages, self.completion["choices"][0]["message"]]
        return self.history[-1]

    def say(self, *texts, **body):
        """One turn for each text."""
        for text in texts:
            self.send(user(text), **body)
        return self

    def copy(self, kept=None, **changes):
        other = copy.copy(self)
        other.history = copy.deepcopy(self.history[:kept])
        vars(other).update(changes)
        return other


def sent(world):
    return world.last.body.decode()


def breaks(world, **labels):
    return world.metric("cache_breaks_total", **labels)


def sessions(world):
    return [session["id"] for session in ok(world.http.get("/sessions"))["data"]]


def chunks_of(response):
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def calls_in(chunks):
    """The tool calls that a stream's pieces add up to."""
    calls = {}
    for chunk in chunks:
        for piece in chunk["choices"][0]["delta"].get("tool_calls", ()) if "delta" in str(chunk) else ():
            if (index := piece.pop("index")) in calls:
                calls[index]["function"]["arguments"] += piece["function"]["arguments"]
            else:
                calls[index] = piece
    return [calls[index] for index in range(len(calls))]

"""A chat client of the usual sort: it keeps the history itself, and resends all of it."""

import copy

from tests.support.world import ok

PATH = "/v1/chat/completions"
SYSTEM = "".join(f"Shop rule {number}: be exact about prices and delivery dates.\n" for number in range(30))


def user(text):
    return {"role": "user", "content": text}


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
        system = [{"role": "system", "content": self.system}] if self.system else []
        given = {"X-Session-Id": self.name, "Authorization": self.key and f"Bearer {self.key}"}
        return self.world.http.post(
            PATH,
            json={**self.body, "messages": [*system, *self.history, *messages], **body},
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

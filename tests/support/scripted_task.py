"""A model that does one task for any agent, in all three protocols: it reads two notes and repeats them.

It also counts the cache breaks in what it was sent, with no code of the service's.
"""

import json
import re
from itertools import pairwise

from tests.support.relay import Canned, sse

NOTES = {"a.txt": "note:apple", "b.txt": "note:birch", "c.txt": "note:cedar", "d.txt": "note:daisy"}
TASKS = ("Fetch a.txt and b.txt", "Fetch c.txt and d.txt")
_TASK = re.compile(r"Fetch (\w\.txt) and (\w\.txt)")


class ScriptedModel:
    """`tool` gives the name and the arguments of the call that reads a file, in the client's own tools.

    `full`: the first task's last reply reports a long prompt, which makes a client compact its history.
    """

    def __init__(self, tool, full=False):
        self._full = full
        self._tool = tool
        self._threads = {}
        self._replies = 0

    def __call__(self, request):
        path = request.target.partition("?")[0]
        if not path.endswith(("/messages", "/responses")):
            return Canned([b'{"input_tokens":1000,"data":[],"models":[]}'])
        body = json.loads(request.body)
        self._replies += 1
        number = self._replies
        earlier = self._threads.get(body.get("thread", {}).get("previous_message_id"), "")
        history = self._threads[f"msg_{number}"] = earlier + json.dumps(
            body.get("messages", body.get("input"))
        )
        call, text = self._next(history) if earlier or has_tools(body) else (None, "A summary of the notes.")
        usage = {"input_tokens": 9000 if self._full and "birch" in text else 1000, "output_tokens": 10}
        document, events = (_messages if path.endswith("/messages") else _responses)(
            number, body, call, text, usage
        )
        if body.get("stream"):
            return Canned(sse(*events), headers={"content-type": "text/event-stream"})
        return Canned([json.dumps(document).encode()])

    def _next(self, history):
        *_, task = (None, *_TASK.finditer(history))
        if task is None:
            return None, "Nothing to do."
        rest = history[task.end() :]
        if len(re.findall(r'"(?:tool_result|\w+_call_output)"', rest)) > 3:
            return None, "The tool does not work."
        for name in task.groups():
            if NOTES[name] not in rest:
                return self._tool(name), ""
        return None, "Found " + " and ".join(NOTES[name][5:] for name in task.groups())


def has_tools(body):
    return bool(body.get("tools")) or any(item.get("tools") for item in body.get("input", ()))


def _messages(number, body, call, text, usage):
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": call[1]}
        opened, delta = (
            block | {"input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call[1])},
        )
    else:
        block = {"type": "text", "text": text}
        opened, delta = block | {"text": ""}, {"type": "text_delta", "text": text}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    message = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "usage": usage,
    }
    return message | stop | {"content": [block]}, (
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": opened},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    )


def _responses(number, body, call, text, usage):
    item = {"status": "completed"}
    if call is None:
        part = {"type": "output_text", "text": text, "annotations": []}
        item |= {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
    else:
        item |= {"call_id": f"call_{number}", "name": call[0]}
        if isinstance(call[1], str):
            item |= {"type": "custom_tool_call", "id": f"ctc_{number}", "input": call[1]}
        else:
            item |= {"type": "function_call", "id": f"fc_{number}", "arguments": json.dumps(call[1])}
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"]}
    done = response | {
        "status": "completed",
        "output": [item],
        "usage": usage | {"total_tokens": sum(usage.values())},
    }
    return done, (
        {"type": "response.created", "response": response | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": done},
    )


def breaks_in(requests):
    """How many of a conversation's requests do not extend the one before. Those without tools are asides."""
    bodies = [
        json.loads(r.body)
        for r in requests
        if r.target.partition("?")[0].endswith(("/messages", "/responses"))
    ]
    prompts = [
        _prompt(body)
        for body in bodies
        if has_tools(body) and "previous_message_id" not in body.get("thread", {})
    ]
    # A request that replaces only the newest message is a regeneration.
    return sum(new[: len(old)] != old and new[:-1] != old[:-1] for old, new in pairwise(prompts))


def _prompt(body):
    """What the model reads, in order."""
    tools = [tool for tool in body.get("tools") or () if not tool.get("defer_loading")]
    system = body.get("system", body.get("instructions"))
    if isinstance(system, list):
        system = [block for block in system if not block["text"].startswith("x-anthropic-billing-header")]
    settings = [body.get(name) for name in ("model", "thinking", "tool_choice", "reasoning")]
    return _unmarked([settings, tools, system, *body.get("messages", body.get("input"))])


def _unmarked(value):
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("content"), str):
        value = value | {"content": [{"type": "text", "text": value["content"]}]}
    return {name: _unmarked(item) for name, item in value.items() if name != "cache_control"}

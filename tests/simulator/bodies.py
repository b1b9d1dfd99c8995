"""Request bodies for the simulator's own tests."""

PATHS = {"anthropic": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}
MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
LONG = "word " * 1000


def body(wire, *messages, **fields):
    history = {"input" if wire == "responses" else "messages": list(messages) or [user("hi")]}
    cap = {"max_tokens": 4096} if wire == "anthropic" else {}
    return {"model": "simulator", **cap, **history, **fields}


def text(value, **fields):
    return {"type": "text", "text": value, **fields}


def message(role, *content):
    plain = len(content) == 1 and isinstance(content[0], str)
    return {"role": role, "content": content[0] if plain else list(content)}


def user(*content):
    return message("user", *content)


def assistant(*content):
    return message("assistant", *content)


def use(id="a", **fields):
    return {"type": "tool_use", "id": id, "name": "f", "input": {}, **fields}


def result(id="a", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": "ok", **fields}


def tool(wire, name="f", **properties):
    schema = {"type": "object", "properties": properties}
    return {
        "anthropic": {"name": name, "input_schema": schema},
        "responses": {"type": "function", "name": name, "parameters": schema, "strict": False},
        "chat": {"type": "function", "function": {"name": name, "parameters": schema}},
    }[wire]


def call(wire, id="a", arguments="{}"):
    function = {"name": "f", "arguments": arguments}
    return {
        "anthropic": assistant(use(id)),
        "responses": {"type": "function_call", "call_id": id, **function},
        "chat": {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
    }[wire]


def output(wire, id="a"):
    return {
        "anthropic": user(result(id)),
        "responses": {"type": "function_call_output", "call_id": id, "output": "ok"},
        "chat": {"role": "tool", "tool_call_id": id, "content": "ok"},
    }[wire]

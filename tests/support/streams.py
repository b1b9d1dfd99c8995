"""Holds a turn's live events, its events on another replica, and its transcript to one another."""

from tests.support.world import events

_CALL = ("id", "name", "arguments", "run_by", "needs_approval")


def drawn(told):
    """Return the messages that a page builds from these events, by id, and the ids of dropped calls."""
    messages, dropped, begun = {}, [], {}
    for _, name, data in told:
        message = messages.get(data.get("message_id"))
        match name:
            case "step.started":
                assert not (message or begun)
                if data["input_message_id"]:
                    messages[data["input_message_id"]] = {"role": "user"}
                messages[data["message_id"]] = {
                    "role": "assistant",
                    "text": "",
                    "reasoning": "",
                    "tool_calls": [],
                }
            case "text.delta":
                message["text"] += data["text"].removeprefix(data.get("separator", ""))
            case "reasoning.delta":
                message["reasoning"] += data["text"]
            case "tool.delta":
                call = begun.setdefault(data["id"], {key: data[key] for key in ("id", "name", "run_by")})
                call["arguments"] = call.get("arguments", "") + data["arguments"]
            case "tool.call":
                assert begun.pop(data["id"], {}).items() <= data.items()
                message["tool_calls"].append({key: data[key] for key in _CALL})
            case "tool.dropped":
                begun.pop(data["id"], None)
                dropped.append(data["id"])
            case "tool.result":
                facts = {key: data[key] for key in ("is_error", "denied", "approval")}
                messages[data["message_id"]] = {"text": data["content"], "tool_call_id": data["id"], **facts}
    assert not begun
    return messages, dropped


def agreed(world, other, turn):
    """Check a finished turn that was streamed by `world`, and return its live events."""
    address = f"/sessions/{turn['session_id']}/turns/{turn['id']}/events"
    live, replayed = (list(events(replica.http.get(address).text)) for replica in (world, other))
    assert live[-1][2] == replayed[-1][2]
    (seen, _), (again, _) = drawn(live), drawn(replayed)
    if turn["status"] == "failed":  # its last step stored nothing
        step = [data for _, name, data in live if name == "step.started"][-1]
        seen = {key: message for key, message in seen.items() if key not in step.values()}
    else:
        assert "".join(data["text"] for _, name, data in live if name == "text.delta") == turn["text"]
    assert "".join(data["text"] for _, name, data in replayed if name == "text.delta") == turn["text"]
    assert list(seen.items()) == list(again.items())

    stored = {
        line["id"]: line for line in world.messages(turn["session_id"]) if line["turn_id"] == turn["id"]
    }
    for line in stored.values():
        line["tool_calls"] = [call for call in line["tool_calls"] if call["run_by"] != "nobody"]
    assert seen == {key: {field: stored[key][field] for field in message} for key, message in seen.items()}
    assert seen.keys() >= {key for key, line in stored.items() if line["role"] == "assistant"}
    return live

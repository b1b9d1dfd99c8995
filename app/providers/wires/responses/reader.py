"""OpenAI's Responses format: replies."""

from collections.abc import Callable, Sequence

from app.providers.errors import ReportedError
from app.providers.wires.reader import Json, Reader, count, ordered
from app.values.calls import Delta, Reply, Stop, Usage

_KEYS = ("type", "id", "role", "status", "call_id", "name", "arguments", "summary", "content")


class ResponsesReader(Reader):
    """A stream repeats each item whole when it is done, so deltas are only passed on."""

    def __init__(self, taken: Callable[[str], bool]) -> None:
        super().__init__(taken)
        self._response: Json | None = None
        self._items: dict[int, Json] = {}
        self._call_numbers: dict[int | None, int] = {}
        self._calls_begun = 0

    def _event(self, event: Json) -> Sequence[Delta]:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return self._delta("text", event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return self._delta("reasoning", event["delta"])
            case "response.function_call_arguments.delta":
                number = self._call_numbers.get(event.get("output_index"), 0)
                return self._delta("arguments", event["delta"], number)
            case "response.output_item.added" if event["item"].get("type") == "function_call":
                self._call_numbers[event.get("output_index")] = self._calls_begun
                self._calls_begun += 1
            case "response.output_item.done":
                self._items[event.get("output_index", len(self._items))] = event["item"]
            case "response.completed" | "response.incomplete":
                self._response = event["response"]
                self.ended = True
            case "response.failed":
                raise ReportedError(event["response"])
            case str(kind) if kind.endswith("error"):
                raise ReportedError(event)
        return ()

    def _streamed(self) -> Json | None:
        if self._response is None or len(self._items) < len(self._response.get("output") or ()):
            return self._response
        return self._response | {"output": [item for _, item in sorted(self._items.items())]}

    def _reply(self, document: Json) -> Reply:
        status = document.get("status")
        if status in ("failed", "cancelled", "queued", "in_progress"):
            raise ReportedError({"error": document.get("error") or f"The response is {status}."})
        stop = Stop.END
        if status == "incomplete":
            filtered = (document.get("incomplete_details") or {}).get("reason") == "content_filter"
            stop = Stop.REFUSAL if filtered else Stop.LENGTH
        text = ""
        items = []
        for item in document["output"]:
            if item["type"] == "message":
                item["content"] = [
                    ordered(part, "type", "text", "annotations")
                    for part in item.get("content") or ()
                    if part.get("text") or part.get("refusal")
                ]
                if not item["content"]:
                    continue
                text += text_of(item)
                if any("refusal" in part for part in item["content"]):
                    stop = Stop.REFUSAL
            elif item["type"] == "function_call":
                self._repair_call(item, last=stop is Stop.LENGTH and item is document["output"][-1])
            elif item["type"] == "reasoning":
                if not (item.get("encrypted_content") or item.get("content")):
                    continue  # only an id, which the provider cannot look up because nothing was stored
                item["summary"] = item.get("summary") or []
            items.append(ordered(item, *_KEYS))
        while items and items[-1]["type"] == "reasoning":  # refused without the item that it leads to
            items.pop()
        usage = _usage(document.get("usage") or {})
        diagnostics = document.get("prompt_cache_diagnostics")
        return self._conclude(items, text, stop, usage, document.get("id"), diagnostics)

    def _repair_call(self, item: Json, *, last: bool) -> None:
        arguments = item.get("arguments")
        cut_off = item.get("status") == "incomplete" or (last and not arguments)
        call = self._calls.add(item.get("call_id"), item.get("name"), arguments, cut_off=cut_off)
        if call.id != item.get("call_id"):
            item["id"] = None  # optional, and likely to be as faulty as the call's id was
        item |= {"call_id": call.id, "name": call.name, "arguments": call.arguments}


def text_of(message: Json) -> str:
    content = message["content"]
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)


def _usage(usage: Json) -> Usage:
    details = usage.get("input_tokens_details") or {}
    return Usage(
        count(usage.get("input_tokens")),
        count(details.get("cached_tokens")),
        count(details.get("cache_write_tokens")),
        count(usage.get("output_tokens")),
    )

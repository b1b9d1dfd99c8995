"""The Chat Completions format: replies."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from app.providers.errors import ReportedError
from app.providers.wires.reader import Json, Reader, count, ordered, present
from app.providers.wires.repair import mend_strings
from app.values.base import dumps
from app.values.calls import Delta, Reply, Stop, Usage

REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_NOT_REPLAYED = ("role", "content", "refusal", "annotations", "audio", "tool_calls", "function_call")
_STOPS = {"length": Stop.LENGTH, "content_filter": Stop.REFUSAL}
_FAILURES = ("error", "abort", "insufficient_system_resource")


class _Call:
    def __init__(self, number: int) -> None:
        self.number = number
        self.members: Json = {}
        self.name = ""
        self.arguments: list[str] = []

    def whole(self) -> Json:
        return self.members | {"function": {"name": self.name, "arguments": "".join(self.arguments)}}


class ChatReader(Reader):
    def __init__(self, taken: Callable[[str], bool], required: Json) -> None:
        super().__init__(taken)
        self._required = required
        self._document: Json = {}
        self._members: Json = {}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._begun: list[_Call] = []
        self._open: dict[int | None, _Call] = {}
        self._finish_reason: str | None = None

    def _event(self, event: Json) -> Sequence[Delta]:
        choices = event.get("choices")
        if event.get("object") == "error":
            raise ReportedError(event)
        for key in ("id", "usage", "timings"):
            if event.get(key):
                self._document[key] = event[key]
        if not choices or choices[0].get("index"):
            return ()
        choice = choices[0]
        if choice.get("error"):
            raise ReportedError(choice)
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        deltas: tuple[Delta, ...] = ()
        delta = choice.get("delta") or {}
        for key, value in delta.items():
            if value is None or key == "role":
                continue
            if key in ("content", "refusal"):
                text = value if isinstance(value, str) else _text(value)
                self._pieces[key].append(text)
                deltas += self._delta("text", text)
            elif key == "tool_calls":
                for piece in value:
                    deltas += self._extend_call(piece)
            elif isinstance(value, str):
                self._pieces[key].append(value)
                # Some servers send the same reasoning under both names.
                if key == "reasoning_content" or (key == "reasoning" and not delta.get("reasoning_content")):
                    deltas = self._delta("reasoning", value) + deltas
            elif key == "reasoning_details":
                _extend_details(self._members.setdefault(key, []), value)
            else:
                self._members[key] = _merged(self._members.get(key), value)
        return deltas

    def _extend_call(self, piece: Json) -> tuple[Delta, ...]:
        index, function = piece.get("index"), piece.get("function") or {}
        name, call_id = function.get("name"), piece.get("id")
        call = self._open.get(index)
        # Gemini leaves the index out or repeats it, so there a second name begins a second call.
        if call is None or (
            name and call.name and (call_id != call.members.get("id") if call_id else index is None)
        ):
            call = self._open[index] = _Call(len(self._begun))
            self._begun.append(call)
        if isinstance(name, str) and name != call.name:
            call.name += name
        for key, value in piece.items():
            if key not in ("index", "function") and value not in (None, ""):
                call.members[key] = _merged(call.members.get(key), value)
        arguments = function.get("arguments")
        if arguments is None:
            return ()
        call.arguments.append(
            arguments if isinstance(arguments, str) else dumps(mend_strings(arguments)).decode()
        )
        return self._delta("arguments", call.arguments[-1], call.number)

    def _streamed(self) -> Json | None:
        if self._finish_reason is None:
            return None
        message = self._members | {key: "".join(pieces) for key, pieces in self._pieces.items()}
        message["tool_calls"] = [call.whole() for call in self._begun]
        return self._document | {"choices": [{"message": message, "finish_reason": self._finish_reason}]}

    def _reply(self, document: Json) -> Reply:
        choice = document["choices"][0] if document["choices"] else {}
        reason, received = choice.get("finish_reason") or "", choice.get("message") or {}
        if reason in _FAILURES or choice.get("error"):
            raise ReportedError({"error": choice.get("error") or f"The reply ended with {reason!r}."})
        stop = Stop.REFUSAL if received.get("refusal") else _STOPS.get(reason, Stop.END)
        text = _text(received.get("content")) + _text(received.get("refusal"))

        message: Json = {"role": "assistant", "content": text or None, **self._required}
        message |= {key: received[key] for key in REASONING if received.get(key)}
        if calls := received.get("tool_calls"):
            message["tool_calls"] = [
                self._call(c, last=stop is Stop.LENGTH and c is calls[-1]) for c in calls
            ]
        unknown = sorted(received.keys() - {*_NOT_REPLAYED, *REASONING})
        message |= present({key: received[key] for key in unknown})
        if isinstance(details := message.get("reasoning_details"), list):
            message["reasoning_details"] = [present(dict(sorted(detail.items()))) for detail in details]
        return self._conclude([message], text, stop, _usage(document), document.get("id"), None)

    def _call(self, received: Json, *, last: bool) -> Json:
        function = received.get("function") or {}
        arguments = function.get("arguments")
        call = self._calls.add(
            received.get("id"), function.get("name"), arguments, cut_off=last and not arguments
        )
        repaired = {"id": call.id, "type": "function", "index": None}
        function = {"name": call.name, "arguments": call.arguments}
        return ordered(received | repaired | {"function": function}, "id", "type", "function")


def _text(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content or ())


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return old + new if isinstance(old, list) and isinstance(new, list) else new


def _extend_details(details: list[Json], pieces: list[Json]) -> None:
    """OpenRouter streams each block of reasoning in pieces, and its signature covers their sum."""
    for piece in pieces:
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        last = details[-1] if details else {}
        same = (last.get("type"), last.get("index")) == (piece.get("type"), piece.get("index"))
        if key and same and not (last.get("signature") and piece.get(key)):
            text = (last.get(key) or "") + (piece.get(key) or "")
            last |= {name: value for name, value in piece.items() if value not in (None, "")} | {key: text}
        else:
            details.append(piece)


def _usage(document: Json) -> Usage:
    usage = document.get("usage") or {}
    details = usage.get("prompt_tokens_details") or {}
    timings = document.get("timings") or {}
    return Usage(
        count(usage.get("prompt_tokens")),
        count(details.get("cached_tokens"), usage.get("prompt_cache_hit_tokens"), timings.get("cache_n")),
        count(
            *map(details.get, ("cache_write_tokens", "cache_creation_input_tokens", "created_cache_tokens"))
        ),
        count(usage.get("completion_tokens")),
    )

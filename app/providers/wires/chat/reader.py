"""Reads replies in the Chat Completions format."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from app.providers.errors import ReportedError
from app.providers.wires.chat.pieces import (
    PartialCall,
    extend_details,
    joined_thinking,
    merged,
    thinking_of,
    thinking_parts,
)
from app.providers.wires.chat.plain_text import plain_text
from app.providers.wires.reader import MISSHAPEN, Json, Reader, ordered, present, text_of, unfinished
from app.providers.wires.repair import mend_strings
from app.providers.wires.stops import stop_of
from app.providers.wires.usage import openai_usage
from app.values.base import dumps
from app.values.calls import Delta, Reply, Stop, Usage
from app.values.json_access import member

REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_NOT_REPLAYED = {"role", "content", "refusal", "annotations", "audio", "tool_calls", "function_call"}
_NOT_REPLAYED |= {"channel", "executed_tools", "index"}  # Groq and Mistral send these, and refuse them
_FAILURES = ("error", "abort", "insufficient_system_resource")


class ChatReader(Reader):
    def __init__(self, taken: Callable[[str], bool], required: Json) -> None:
        super().__init__(taken)
        self._required = required
        self._document: Json = {}
        self._members: Json = {}
        self._pieces: defaultdict[str, list[str]] = defaultdict(list)
        self._begun: list[PartialCall] = []
        self._open: dict[int | None, PartialCall] = {}
        self._thinking: list[Json] = []
        self._chosen = False
        self._ending: Json = {}

    def usage(self) -> Usage:
        usage = openai_usage(self._document)
        return usage if self._ending or not self._chosen else unfinished(usage)

    def feed(self, data: bytes) -> Sequence[Delta]:
        """Once the text has begun, take a short way for an event that only adds to it."""
        if (text := self._pieces.get("content")) and not self.ended:
            try:
                event = plain_text(data)
            except MISSHAPEN:
                return super().feed(data)
            known = self._document
            if event.id == known.get("id") and event.service_tier == known.get("service_tier"):
                text.append(piece := event.choices[0].delta.content)
                return self._delta("text", piece)
        return super().feed(data)

    def _event(self, event: Json) -> Sequence[Delta]:
        choices = event.get("choices")
        if event.get("object") == "error":
            raise ReportedError(event)
        for key in ("id", "usage", "service_tier", "timings", "x_groq"):
            if event.get(key):
                self._document[key] = event[key]
        if not choices or choices[0].get("index"):
            for other in choices or ():  # a relayed request may ask for several, and each is billed
                self._count(member(other, "delta", "content"))
            return ()
        choice = choices[0]
        if choice.get("error"):
            raise ReportedError(choice)
        self._chosen = True
        if choice.get("finish_reason"):
            self._ending = {key: choice.get(key) for key in ("finish_reason", "native_finish_reason")}
            if choice.get("usage"):  # Moonshot
                self._document.setdefault("usage", choice["usage"])
        deltas: tuple[Delta, ...] = ()
        delta = choice.get("delta") or {}
        for key, value in delta.items():
            if value is None or key == "role":
                continue
            if key in ("content", "refusal"):
                if not isinstance(value, str):
                    self._thinking += (thinking := thinking_parts(value))
                    deltas += self._delta("reasoning", thinking_of(thinking))
                    value = text_of(value)
                self._pieces[key].append(value)
                deltas += self._delta("text", value)
            elif key == "tool_calls":
                for piece in value:
                    deltas += self._extend_call(piece)
            elif isinstance(value, str):
                self._pieces[key].append(value)
                # Some servers send the same reasoning under both names.
                if key == "reasoning_content" or (key == "reasoning" and not delta.get("reasoning_content")):
                    deltas = self._delta("reasoning", value) + deltas
            elif key == "reasoning_details":
                extend_details(self._members.setdefault(key, []), value)
            else:
                self._members[key] = merged(self._members.get(key), value)
        return deltas

    def _extend_call(self, piece: Json) -> tuple[Delta, ...]:
        index, function = piece.get("index"), piece.get("function") or {}
        name, call_id = function.get("name"), piece.get("id")
        call = self._open.get(index)
        # Gemini leaves the index out or repeats it, so there a second name begins a second call.
        if call is None or (
            name and call.name and (call_id != call.members.get("id") if call_id else index is None)
        ):
            call = self._open[index] = PartialCall(len(self._begun))
            self._begun.append(call)
        if isinstance(name, str) and name != call.name:
            call.name += name
        for key, value in piece.items():
            if key not in ("index", "function") and value not in (None, ""):
                call.members[key] = merged(call.members.get(key), value)
        arguments = function.get("arguments")
        if arguments is None:
            return ()
        call.arguments.append(
            arguments if isinstance(arguments, str) else dumps(mend_strings(arguments)).decode()
        )
        deltas = self._delta("arguments", call.arguments[-1], call.number)
        if deltas and not call.begun:  # only now is its name sure to be whole
            call.begun = True
            return self._begin(call.members.get("id"), call.name, call.number) + deltas
        return deltas

    def _streamed(self) -> Json | None:
        if not (self._ending.get("finish_reason") or (self.ended and self._chosen)):
            return None
        message = dict(self._members)
        for key, pieces in self._pieces.items():
            # An unknown field that every piece repeats is a label, and not a text in pieces.
            label = key not in ("content", "refusal", *REASONING) and len(set(pieces)) == 1
            message[key] = pieces[0] if label else "".join(pieces)
        message["content"] = [*self._thinking, {"text": message.get("content")}]
        message["tool_calls"] = [call.whole() for call in self._begun]
        return self._document | {"choices": [{"message": message, **self._ending}]}

    def _reply(self, document: Json) -> Reply:
        choice = document["choices"][0]
        received = choice.get("message") or {}
        stop = _stop(choice, received)
        text = text_of(received.get("content")) + text_of(received.get("refusal"))
        calls = () if stop.voids_calls else received.get("tool_calls")
        reasoning = received.get("reasoning_content") or received.get("reasoning")

        message: Json = {"role": "assistant", "content": text or None, **self._required}
        if thinking := thinking_parts(received.get("content")):
            reasoning = thinking_of(thinking)
            message["content"] = [joined_thinking(thinking), *([{"type": "text", "text": text}] * bool(text))]
        message |= {key: received[key] for key in REASONING if received.get(key)}
        if calls:
            message["tool_calls"] = [
                self._call(c, last=stop is Stop.LENGTH and c is calls[-1]) for c in calls
            ]
        unknown = sorted(received.keys() - {*_NOT_REPLAYED, *REASONING})
        message |= present({key: received[key] for key in unknown})
        if isinstance(details := message.get("reasoning_details"), list):
            message["reasoning_details"] = [present(dict(sorted(detail.items()))) for detail in details]
        return self._conclude(
            document,
            [message] if calls or text.strip() else [],
            stop,
            openai_usage(document),
            text=text,
            reasoning=reasoning if isinstance(reasoning, str) else "",
        )

    def _call(self, received: Json, *, last: bool) -> Json:
        function = received.get("function") or {}
        arguments = function.get("arguments")
        call = self._calls.add(received.get("id"), function.get("name"), arguments, at_limit=last)
        repaired = {"id": call.id, "type": "function", "index": None}
        function = {"name": call.name, "arguments": call.arguments}
        return ordered(received | repaired | {"function": function}, "id", "type", "function")


def _stop(choice: Json, message: Json) -> Stop:
    reason = choice.get("finish_reason")
    if reason in _FAILURES or choice.get("error"):
        raise ReportedError({"error": choice.get("error") or f"The reply ended with {reason!r}."})
    if message.get("refusal"):
        return Stop.REFUSAL
    # OpenRouter has fewer reasons than its vendors, and passes the vendor's own along.
    stop, native = stop_of(reason), stop_of(choice.get("native_finish_reason"))
    return native if stop is Stop.END and native in (Stop.REFUSAL, Stop.INVALID_OUTPUT) else stop

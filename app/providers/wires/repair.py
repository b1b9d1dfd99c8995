"""Repairs what a model wrote so that it can be sent again. Whatever is acceptable stays as it is."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import msgspec

from app.providers.hosts.host import PORTABLE_IDS
from app.values.base import dumps, new_id, replace_lone_surrogates
from app.values.messages import ToolCall

_ESCAPE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


def mend_escapes(json_text: str) -> str:
    """Replace the escapes of lone surrogates in JSON text, and touch nothing else."""
    if "\\u" not in json_text and "\\U" not in json_text:  # far quicker than the search below
        return json_text
    return _ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], json_text)


def mend_strings(value: Any) -> Any:
    if isinstance(value, str):
        return replace_lone_surrogates(value)
    if isinstance(value, list):
        return [mend_strings(item) for item in value]
    if isinstance(value, dict):
        return {replace_lone_surrogates(key): mend_strings(item) for key, item in value.items()}
    return value


def portable_id(call_id: str, accepted: re.Pattern[str] = PORTABLE_IDS) -> str:
    """Return an id that the host accepts. A call and its result, though encoded apart, get the same."""
    return call_id if accepted.fullmatch(call_id) else _derived_id(call_id)


def portable_call(call: ToolCall, accepted: re.Pattern[str]) -> ToolCall:
    return ToolCall(portable_id(call.id, accepted), _name(call.name), _arguments(call.arguments) or "{}")


class ToolCalls:
    """The tool calls of one reply, repaired as they are added."""

    def __init__(self, taken: Callable[[str], bool]) -> None:
        self._taken = taken
        self.by_id: dict[str, ToolCall] = {}
        self.malformed: dict[str, str] = {}
        self.as_written: dict[str, ToolCall] = {}
        self._announced: dict[int, str] = {}
        """The id under which each call has been streamed, by its position."""
        self._used: set[str] = set()

    def announce(self, position: int, call_id: object) -> str:
        """Settle the id of a call whose arguments are still to come. `add` gives it the same one."""
        self._announced[position] = self._unused(call_id, new_id("call"))
        return self._announced[position]

    def add(
        self,
        call_id: object,
        name: object,
        arguments: object,
        *,
        cut_off: bool = False,
        at_limit: bool = False,
    ) -> ToolCall:
        """Repair a call, record it and return it. `at_limit` says that the output ended in or after it."""
        name = name if isinstance(name, str) else ""
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else dumps(arguments).decode()
        valid = None if cut_off else _arguments(arguments)
        cut_off = cut_off or (at_limit and (valid is None or not arguments))
        position = len(self.by_id)
        settled = self._announced.get(position) or self._unused(call_id, f"{position} {name} {arguments}")
        call = ToolCall(settled, _name(name), valid or "{}")
        self.by_id[call.id] = call
        if call.name != name:
            self.malformed[call.id] = "The tool's name is not valid."
        elif cut_off:
            self.malformed[call.id] = "The arguments were cut off by the output limit."
        elif valid is None:
            self.malformed[call.id] = "The arguments are not a complete JSON object."
        if call.id in self.malformed:
            self.as_written[call.id] = ToolCall(call.id, name, arguments)
        return call

    def _unused(self, wanted: object, seed: str) -> str:
        call_id = wanted if isinstance(wanted, str) else ""
        while not call_id or call_id in self._used or self._taken(call_id):
            call_id = _derived_id(f"{call_id} {seed}")
        self._used.add(call_id)
        return call_id


def _derived_id(seed: str) -> str:
    return "call_" + hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:24]


def _name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unnamed"


def _arguments(text: str) -> str | None:
    """Return arguments that are a JSON object, or else None. Servers parse them when they are sent back."""
    if text.strip() in ("", "null"):
        return "{}"
    text = mend_escapes(replace_lone_surrogates(text))
    try:
        return text if isinstance(msgspec.json.decode(text), dict) else None
    except (msgspec.DecodeError, RecursionError):
        return None

"""Reads one file of Codex's logs, a line at a time."""

from typing import Any

from app.services.transcripts.logged import BadValue, LoggedCall, Setup, counts, label, seconds
from app.values.calls import Mode, Usage
from app.values.json_access import as_object, member
from app.values.profile import Kind

_COPYING = 1.0
"""A child's file may open with its parent's counts. They are stamped within so many seconds of its start."""
_SERVER_TOOLS = ("web_search_call", "image_generation_call")
"""After one of these the model runs again, so the reply's counts are sums and give no prompt's size."""


class CodexLog:
    def __init__(self, name: str) -> None:
        self._thread = name
        self._began: Any = None
        self._is_subagent = self._is_child = False
        self._setup, self._mode = Setup("unknown"), Mode()
        self._last: str | None = None
        self._has_records = self._compacted = self._awaits_tool = self._looped = False
        self._input: Any = None  # the timestamp of the newest input
        self._asked: Any = None  # the same, as it was when the reply under way began

    def read(self, line: dict[str, Any]) -> LoggedCall | None:
        """Return the call that the line reports, if any."""
        payload, timestamp = as_object(line.get("payload")), line.get("timestamp")
        match line.get("type"), payload.get("type"):
            case "session_meta", _ if self._began is None:  # a second one is the parent's
                self._begin(payload, timestamp)
            case "turn_context", _:
                model, effort = label(payload.get("model")), label(payload.get("effort"))
                self._setup = self._setup.replace(
                    model=model or self._setup.model, effort=effort or "default"
                )
            case "event_msg", "thread_settings_applied":
                self._mode = Mode.of(as_object(payload.get("thread_settings")).get)
            case "event_msg", "task_started":
                self._input, self._asked, self._awaits_tool = timestamp, None, False
            case "compacted", _:
                self._compacted = True
            case "response_item", str(kind):
                if kind == "reasoning" or kind.endswith("_call") or payload.get("role") == "assistant":
                    self._asked = self._asked or self._input
                    self._awaits_tool |= "call_id" in payload
                    self._looped |= kind in _SERVER_TOOLS
                else:
                    self._input = timestamp
            case "token_usage_record", _:
                self._has_records = True
                return self._call(timestamp, payload.get("usage"), payload.get("thread_token_usage"), payload)
            case "event_msg", "token_count" if payload.get("info") and not self._has_records:
                info = as_object(payload["info"])
                return self._call(timestamp, info.get("last_token_usage"), info.get("total_token_usage"), {})
        return None

    def _begin(self, meta: dict[str, Any], timestamp: Any) -> None:
        self._thread = label(meta.get("id")) or self._thread
        self._began, self._last = timestamp, label(meta.get("forked_from_id"))
        self._is_subagent = bool(meta.get("parent_thread_id") or member(meta, "source", "subagent"))
        self._is_child = self._is_subagent or self._last is not None
        cache_key = label(meta.get("session_id")) or self._thread
        self._setup = self._setup.replace(cache_key=cache_key, version=label(meta.get("cli_version")))

    def _call(self, timestamp: Any, usage: Any, total: Any, record: dict[str, Any]) -> LoggedCall | None:
        """Read a call's record, or an older file's count, whose figures have to serve as its id."""
        prompt, output, cached, written = counts(usage, "cached_input_tokens", "cache_write_input_tokens")
        if cached + written > prompt:
            raise BadValue
        ended, so_far = seconds(timestamp), member(total, "input_tokens")
        reply = f"{so_far if type(so_far) is int else ended} {prompt} {cached} {output}"
        if not prompt or (reply == self._last and not record):
            return None
        may_be_copy = not record and self._is_child
        after, asked, compacted, awaits_tool = self._last, self._asked, self._compacted, self._awaits_tool
        ends = (Usage(), Usage()) if self._looped else None
        self._last, self._asked = reply, None
        self._compacted = self._awaits_tool = self._looped = False
        if may_be_copy and ended - seconds(self._began) < _COPYING:
            return None
        reports_writes = usage.get("cache_write_input_tokens") is not None
        return LoggedCall(
            id=label(record.get("response_id")) or f"{self._thread} {reply}",
            reply=reply,
            conversation=self._thread,
            kind=Kind.OPENAI,
            at=min(seconds(asked), ended) if asked else ended,
            setup=self._setup.replace(model=label(record.get("model")) or self._setup.model),
            usage=Usage(
                prompt, cached, written if reports_writes else None, output, mode=self._mode, ends=ends
            ),
            awaits_tool=awaits_tool,
            after=after,
            compacted=compacted,
            is_side_call=self._is_subagent,
            may_be_copy=may_be_copy,
        )

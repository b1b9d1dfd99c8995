"""The base of the three formats' readers of replies.

A stream is put together into the document that the provider would have sent whole, and one method makes
the reply of that document. So streamed and whole replies cannot differ.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec

from app.providers.errors import Failure, ProviderError, ReportedError
from app.providers.wires.repair import ToolCalls, mend_escapes, mend_strings
from app.values.base import dumps, parse_json, replace_lone_surrogates
from app.values.calls import Delta, Reply, Stop, Usage
from app.values.messages import Entry, Role, estimate_tokens

Json = dict[str, Any]
MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError, msgspec.DecodeError)


class Reader(ABC):
    """Reads one reply: either `whole`, or `feed` for each event and then `finish`."""

    def __init__(self, taken: Callable[[str], bool]) -> None:
        self.ended = False
        """The stream's last event has arrived."""
        self.failed = False
        """The provider reported an error, although its status was 200."""
        self._began = False
        self._output_bytes = 0
        self._calls = ToolCalls(taken)
        self._surrogates = False
        self._halves: dict[tuple[str, int], str] = {}

    def whole(self, body: bytes) -> Reply:
        try:
            document, irregular = parse_json(body, forgiving=True)
            if irregular:
                document, body = mend_strings(document), mend_escapes(body.decode(errors="replace")).encode()
            if isinstance(document, dict):
                self._see_whole(document)
            if isinstance(document, list) or document.get("error"):
                self.failed = True
                raise ReportedError(document)
            return self._reply(self._verbatim(document, body))
        except MISSHAPEN as error:
            raise _unreadable() from error

    def feed(self, data: bytes) -> Sequence[Delta]:
        if self.ended or data.strip() == b"[DONE]":
            self.ended = True
            return ()
        try:
            event, irregular = parse_json(data, forgiving=True)
            self._surrogates |= irregular  # the other half of a pair may be in the next event
            if event.get("error"):
                raise ReportedError(event)
            deltas = self._event(event)
            self._began = True
            return deltas
        except ReportedError:
            self.failed = True
            raise
        except MISSHAPEN as error:
            raise _unreadable() from error

    def finish(self) -> Reply:
        try:
            document = self._streamed()
            if document is None:
                raise ProviderError(Failure.OUTAGE, "The provider's stream ended before the reply did.")
            return self._reply(mend_strings(document) if self._surrogates else document)
        except MISSHAPEN as error:
            raise _unreadable() from error

    @property
    def refused(self) -> bool:
        """Whether the provider answered with nothing but an error, which it does not bill."""
        return self.failed and not (self._began or self._output_bytes or self.usage().input_tokens)

    @property
    def seen_tokens(self) -> int:
        """An estimate of the output so far: its text, its readable reasoning and its calls' arguments."""
        return estimate_tokens(self._output_bytes)

    @abstractmethod
    def usage(self) -> Usage:
        """Return the usage that is reported so far, however the reply ended. A running count is left out."""

    def response_id(self) -> str | None:
        """Return the id by which an unfinished reply can be fetched later, in a format that has one."""
        return None

    def _see_whole(self, document: Json) -> None:
        """Keep what `usage` needs of a reply that is not streamed, in case it turns out to have failed."""
        return

    def _count(self, text: object) -> None:
        if isinstance(text, str):
            self._output_bytes += len(text if text.isascii() else text.encode(errors="replace"))

    @abstractmethod
    def _event(self, event: Json) -> Sequence[Delta]: ...

    @abstractmethod
    def _streamed(self) -> Json | None:
        """Return the document that the events add up to, or None if the stream ended early."""

    @abstractmethod
    def _reply(self, document: Json) -> Reply: ...

    def _verbatim(self, document: Json, body: bytes) -> Json:
        """Put back the exact text from `body` wherever parsing may have changed its spelling."""
        return document

    def _delta(
        self, kind: Literal["text", "reasoning", "arguments"], text: object, index: int = 0
    ) -> tuple[Delta, ...]:
        if not text or not isinstance(text, str):
            return ()
        self._count(text)
        if self._surrogates:
            text = self._halves.pop((kind, index), "") + text
            if "\ud800" <= text[-1] <= "\udbff":
                text, self._halves[kind, index] = text[:-1], text[-1]
            return (Delta(kind, replace_lone_surrogates(text), index),) if text else ()
        return (Delta(kind, text, index),)

    def _begin(self, call_id: object, name: object, index: int) -> tuple[Delta, ...]:
        """Return the delta that announces a tool call, under the id that it will keep."""
        name = replace_lone_surrogates(name) if isinstance(name, str) else ""
        return (Delta("call", name, index, self._calls.announce(index, mend_strings(call_id))),)

    def _conclude(
        self,
        document: Json,
        elements: list[Json],
        stop: Stop,
        usage: Usage,
        *,
        text: str,
        reasoning: str,
        diagnostics: Any = None,
    ) -> Reply:
        """Build the reply. `elements` are the parts of it that later requests send back, if any."""
        calls = tuple(self._calls.by_id.values())
        if not self._output_bytes:
            for piece in (text, reasoning, *[call.arguments for call in calls]):
                self._count(piece)
        entry = None
        if elements:
            fragment = dumps(elements)[1:-1]
            entry = Entry(Role.ASSISTANT, fragment, estimate_tokens(len(fragment)))
        response_id = document.get("id")
        return Reply(
            entry,
            text if entry else "",
            calls,
            self._calls.malformed,
            Stop.TOOLS if calls and stop in (Stop.END, Stop.PAUSED) else stop,
            usage,
            response_id if isinstance(response_id, str) else None,
            diagnostics if isinstance(diagnostics, dict) else None,
            reasoning,
            self._calls.as_written,
        )


def unfinished(usage: Usage) -> Usage:
    """Keep only the prompt's figures from a stream that has not ended, since its others are still rising."""
    prompt = usage if usage.input_tokens else Usage(mode=usage.mode)  # gateways open with zeros
    return prompt.replace(output_tokens=None, cost_usd=None)


def text_of(content: str | list[Json] | None) -> str:
    """Return the text of a message's content in either of OpenAI's formats. A refusal counts as text."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def present(source: Json) -> Json:
    """Return the object without its nulls, which replies hold and requests may not."""
    return {key: value for key, value in source.items() if value is not None}


def ordered(source: Json, *first: str) -> Json:
    """Return the object without nulls and with `first` in front, however its members arrived."""
    return present(dict.fromkeys(first) | source)


def _unreadable() -> ProviderError:
    return ProviderError(
        Failure.OUTAGE, "The provider's reply is not in the format of its `kind`, or is damaged."
    )

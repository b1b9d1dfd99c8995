"""Tells a turn's readers what the model writes, and what is stored."""

from collections.abc import Sequence

from app.services.conversation.conversations import Conversation
from app.services.tools import rounds
from app.services.turns.feeds import LiveFeed
from app.services.turns.replay import events_of
from app.services.turns.request import ClientKind
from app.values.calls import Delta
from app.values.events import ReasoningDelta, StepStarted, TextDelta, ToolDelta, ToolDropped
from app.values.sessions import OpenCall, TranscriptRow
from app.values.turns import BETWEEN_REPLIES


class StepOutput:
    """The events of one step: first the reply's pieces, and then whatever else its commit has stored."""

    def __init__(self, feed: LiveFeed, client: ClientKind, step: StepStarted, *, after_text: bool) -> None:
        self._feed = feed
        self._as_written = client.takes_raw_calls
        self._message_id = step.message_id
        self._separator = BETWEEN_REPLIES if after_text else ""
        self._has_text = False
        self._reasoning: list[str] = []
        self._calls: dict[int, ToolDelta] = {}
        """The latest piece of each call that is not stored yet, by its position in the reply."""
        feed.emit(step)

    @property
    def reasoning(self) -> str:
        """The reasoning that readers have been sent."""
        return "".join(self._reasoning)

    def pass_on(self, conversation: Conversation, delta: Delta) -> None:
        if delta.kind == "text":
            self._emit_text(delta.text)
        elif delta.kind == "reasoning":
            self._reasoning.append(delta.text)
            self._feed.emit(ReasoningDelta(delta.text, self._message_id))
        elif delta.kind == "call":
            offered, pinned = conversation.client_tools, rounds.pinned_tools(conversation)
            run_by = rounds.run_by(delta.text, offered, pinned, as_written=self._as_written)
            if run_by == "client" or not self._as_written:  # such a client runs any call that it hears of
                first = ToolDelta(delta.index, "", delta.call_id, delta.text, run_by, self._message_id)
                self._emit_piece(first)
        elif piece := self._calls.get(delta.index):
            self._emit_piece(piece.replace(arguments=delta.text))

    def committed(self, rows: Sequence[TranscriptRow], calls: Sequence[OpenCall]) -> None:
        """Send what the pieces lacked. `rows` begin with the reply, whose open calls are `calls`."""
        arguments = {opened.call.id: opened.call.arguments for opened in calls}
        for piece in self._calls.values():
            if piece.id in arguments and not piece.arguments:
                self._feed.emit(piece.replace(arguments=arguments[piece.id]))
        self._calls = {index: piece for index, piece in self._calls.items() if piece.id not in arguments}
        for event in events_of(rows):
            if isinstance(event, TextDelta):
                if not self._has_text:
                    self._emit_text(event.text)
            elif not isinstance(event, (StepStarted, ReasoningDelta) if self._reasoning else StepStarted):
                self._feed.emit(event)

    def close(self) -> None:
        """Drop the calls that were begun and never stored."""
        for piece in self._calls.values():
            self._feed.emit(ToolDropped(piece.id, piece.tool, self._message_id))

    def _emit_text(self, text: str) -> None:
        self._feed.emit(TextDelta(text, self._message_id, "" if self._has_text else self._separator))
        self._has_text = True

    def _emit_piece(self, piece: ToolDelta) -> None:
        self._calls[piece.index] = piece
        self._feed.emit(piece)

"""Tells a turn's readers what the model writes."""

from app.services.conversation.conversations import Conversation
from app.services.tools import rounds
from app.services.turns.feeds import LiveFeed
from app.services.turns.request import TurnRequest
from app.values.calls import Delta, Reply
from app.values.events import ReasoningDelta, TextDelta, ToolAnswered, ToolCalled, ToolDelta


class Output:
    def __init__(self, feed: LiveFeed, request: TurnRequest) -> None:
        self._feed = feed
        self._request = request
        self._separator = ""
        self._has_text = False
        self._numbers: dict[str, int] = {}
        """The number of each call that has been streamed to the client, by the call's id."""
        self._writing: dict[int, int] = {}
        """The same numbers for the present reply, by the call's index in it."""
        self._with_arguments: set[int] = set()

    def pass_on(self, conversation: Conversation, delta: Delta) -> None:
        if delta.kind == "text":
            self._feed.emit(TextDelta(self._separator + delta.text))
            self._separator = ""
        elif delta.kind == "reasoning":
            self._feed.emit(ReasoningDelta(delta.text))
        elif self._request.client.takes_raw_calls:
            self._pass_on_call(conversation, delta)
        elif delta.kind == "arguments":
            self._feed.emit(ToolDelta(delta.index, delta.text))

    def committed(self, conversation: Conversation, reply: Reply) -> None:
        if reply.text and not self._request.stream:
            self.pass_on(conversation, Delta("text", reply.text))
        self._has_text |= bool(reply.text)
        self._separator = "\n\n" if self._has_text else ""
        self._writing.clear()
        for opened in conversation.state.round:
            number = self._numbers.get(opened.call.id)
            if number is not None and number not in self._with_arguments:
                self._feed.emit(ToolDelta(number, opened.call.arguments))
            if opened.call.id not in reply.malformed:
                self._feed.emit(ToolCalled(opened.call))
                if opened.result is not None:
                    self._feed.emit(ToolAnswered(opened.result))

    def _pass_on_call(self, conversation: Conversation, delta: Delta) -> None:
        """Stream a piece of a tool call, but only of the client's own: it would run any that it heard of."""
        if delta.kind == "call":
            if delta.call_id not in self._numbers and rounds.may_be_the_clients(conversation, delta.text):
                number = self._writing[delta.index] = self._numbers[delta.call_id] = len(self._numbers)
                self._feed.emit(ToolDelta(number, "", delta.call_id, delta.text))
        elif delta.index in self._writing:
            self._with_arguments.add(self._writing[delta.index])
            self._feed.emit(ToolDelta(self._writing[delta.index], delta.text))

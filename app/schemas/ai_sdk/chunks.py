"""Turns native events into the chunks of a UI message stream. The history is made from these chunks too."""

from collections.abc import Iterable, Iterator
from typing import Any

from app.schemas.ai_sdk.outputs import as_value
from app.schemas.browser_errors import problem_for_browser
from app.schemas.messages import number_of
from app.services.page_chats.view import Answer
from app.services.turns.replay import events_of
from app.values import events
from app.values.messages import ToolResult
from app.values.page_chats import Ending
from app.values.sessions import Approval, TranscriptCall
from app.values.turns import Status, Turn

Chunk = dict[str, Any]

DECISION = "tool-approval-response"
"""The type of a chunk that only the history uses, since version 6 of the SDK throws on it."""
_DROPPED = "This call was not run."
_FINISH_REASONS = {"end": "stop", "tools": "tool-calls", "length": "length", "refusal": "content-filter"}


def metadata(session_id: str, turn_id: str | None, ending: Ending | None) -> dict[str, Any]:
    """Return all that a page reads about a message's turn. Nulls are sent, to replace what it holds."""
    ending = ending or Ending(Status.COMPLETED)
    problem = ending.error and problem_for_browser(ending.error.problem(turn_id or ""))
    return {
        "session_id": session_id,
        "turn_id": turn_id,
        "status": ending.status,
        "score": ending.score,
        "error": problem and {"code": problem.code, "detail": problem.detail},
    }


class Chunks:
    """Writes one answer for one reader.

    The message starts only with its first content, so that a turn which fails at once leaves no empty one.
    `providerExecuted` marks each call for which the page has nothing to do, its own answered ones included.
    """

    def __init__(self, session_id: str, answer_id: str, turn_id: str | None) -> None:
        self._session_id, self._answer_id, self._turn_id = session_id, answer_id, turn_id
        self._started = False
        self._step: str | None = None
        self._announced: str | None = None
        """The newest step. It is opened by its first content, or once it is known to be stored."""
        self._writing: list[str] = []
        """Which of the step's text and reasoning are open."""
        self._replayed: set[str] = set()
        self._calls: dict[str, TranscriptCall | None] = {}
        """The message's calls by id. One that is still being written, or was dropped, has None."""
        self._undecided: dict[str, None] = {}
        self._asked: set[str] = set()

    def stored(self, answer: Answer) -> Iterator[Chunk]:
        """Replay the answer so far. Later events that tell of the same messages are left out."""
        answered = {row.message.tool_call_id for row in answer.rows} | {each.id for each in answer.results}
        for event in events_of(answer.rows):
            for chunk in self.of(event):
                if chunk["type"] == "tool-input-available" and chunk["toolCallId"] in answered:
                    chunk["providerExecuted"] = True
                yield chunk
        yield from self._enter(self._announced)
        yield from self._close("reasoning", "text")
        self._replayed = {row.id for row in answer.rows}
        yield from self._given(answer)

    def continued(self, answer: Answer) -> Iterator[Chunk]:
        """Go on with an answer that the page holds already, and confirm the results that it sent."""
        for _ in (*self.stored(Answer(answer.id, None, answer.rows)), *self.requests()):
            pass
        self._started, self._step, self._announced = False, None, None
        yield from self._start()
        yield from self._given(answer)

    def requests(self) -> Iterator[Chunk]:
        """Ask for the decisions that are still to be made."""
        for call_id in self._undecided:
            yield from self._ask(call_id)

    def of(self, event: events.Event) -> Iterable[Chunk]:
        if isinstance(event, events.TextDelta) and event.message_id == self._step and "text" in self._writing:
            return (_delta("text", event.text, event.message_id),)  # as nearly every event is
        return self._of(event)

    def _of(self, event: events.Event) -> Iterator[Chunk]:
        if getattr(event, "message_id", None) in self._replayed:
            return
        match event:
            case events.TextDelta(text, message_id):
                yield from self._write("text", text, message_id)
            case events.ReasoningDelta(text, message_id):
                yield from self._write("reasoning", text, message_id)
            case events.StepStarted(message_id):
                yield from self._enter(self._announced)
                self._announced = message_id
            case events.ToolDelta():
                yield from self._piece(event)
            case events.ToolCalled(call, message_id):
                yield from self._enter(message_id)
                yield from self._close("reasoning", "text")
                self._calls[call.id] = call
                if call.needs_approval:
                    self._undecided[call.id] = None
                yield _input(call.id, call.name, as_value(call.arguments), call.run_by != "client")
            case events.ToolDropped(call_id, tool, message_id):
                yield from self._enter(message_id)
                self._calls[call_id] = None
                yield _input(call_id, tool, {}, executed=True)
                yield from self._result(ToolResult(call_id, _DROPPED, is_error=True))
            case events.ToolAnswered(result, _, approval):
                yield from self._result(result, approval)
            case events.NoticeGiven(notice):
                yield {
                    "type": "data-notice",
                    "data": {"id": notice.id, "text": notice.text},
                    "transient": True,
                }
            case events.TurnFinished(turn):
                yield from self._finish(turn)

    def _start(self) -> Iterator[Chunk]:
        if not self._started:
            self._started = True
            about = metadata(self._session_id, self._turn_id, Ending(Status.RUNNING))
            yield {"type": "start", "messageId": self._answer_id, "messageMetadata": about}

    def _enter(self, step: str | None) -> Iterator[Chunk]:
        if step is not None and step != self._step:
            yield from self._start()
            yield from self._leave()
            self._step = step
            yield {"type": "start-step"}

    def _leave(self) -> Iterator[Chunk]:
        if self._step is not None:
            yield from self._close("reasoning", "text")
            yield {"type": "finish-step"}

    def _close(self, *kinds: str) -> Iterator[Chunk]:
        for kind in kinds:
            if kind in self._writing:
                self._writing.remove(kind)
                yield {"type": f"{kind}-end", "id": f"{self._step}_{kind}"}

    def _write(self, kind: str, text: str, step: str) -> Iterator[Chunk]:
        """Add to the step's text or reasoning. It has one part of each, as its stored message has."""
        if kind not in self._writing or step != self._step:
            yield from self._enter(step)
            yield from self._close("reasoning")
            self._writing.append(kind)
            yield {"type": f"{kind}-start", "id": f"{step}_{kind}"}
        yield _delta(kind, text, step)

    def _piece(self, piece: events.ToolDelta) -> Iterator[Chunk]:
        yield from self._enter(piece.message_id)
        if piece.arguments:
            yield {"type": "tool-input-delta", "toolCallId": piece.id, "inputTextDelta": piece.arguments}
        elif piece.id not in self._calls:
            self._calls[piece.id] = None
            call = {"toolCallId": piece.id, "toolName": piece.tool}
            yield {"type": "tool-input-start", **call, "providerExecuted": piece.run_by != "client"}

    def _given(self, answer: Answer) -> Iterator[Chunk]:
        for result in answer.results:
            yield from self._result(result)
        for each in answer.decisions:
            yield from self._decision(each.id, Approval(each.approved, each.reason))

    def _ask(self, call_id: str) -> Iterator[Chunk]:
        if call_id not in self._asked:
            self._asked.add(call_id)
            yield {"type": "tool-approval-request", "approvalId": call_id, "toolCallId": call_id}

    def _decision(self, call_id: str, approval: Approval) -> Iterator[Chunk]:
        if not approval.approved:  # a page expects an `approval` on a denied call
            yield from self._ask(call_id)
        self._undecided.pop(call_id, None)
        reason = {"reason": approval.reason} if approval.reason else {}
        yield {"type": DECISION, "toolCallId": call_id, "approved": approval.approved, **reason}

    def _result(self, result: ToolResult, approval: Approval | None = None) -> Iterator[Chunk]:
        if result.id not in self._calls:  # it belongs to an earlier message, which a stream cannot change
            return
        self._undecided.pop(result.id, None)
        if approval is not None:
            yield from self._decision(result.id, approval)
        call, about = self._calls[result.id], {"toolCallId": result.id, "providerExecuted": True}
        if approval is not None and not approval.approved:
            yield {"type": "tool-output-denied", "toolCallId": result.id}
        elif result.is_error:
            yield {"type": "tool-output-error", **about, "errorText": result.text}
        else:
            output = as_value(result.text) if call and call.run_by == "client" else result.text
            yield {"type": "tool-output-available", **about, "output": output}

    def _finish(self, turn: Turn) -> Iterator[Chunk]:
        stored = turn.outcome.message_range
        if self._announced and stored and number_of(self._announced) <= stored[1]:
            yield from self._enter(self._announced)
        yield from self.requests()
        yield from self._leave()
        ending = Ending(turn.status, turn.error, turn.feedback.score if turn.feedback else None)
        about = metadata(self._session_id, turn.id, ending)
        if turn.status in (Status.COMPLETED, Status.REQUIRES_ACTION):
            reason = _FINISH_REASONS.get(turn.outcome.stop_reason or "", "other")
            yield {"type": "finish", "finishReason": reason, "messageMetadata": about}
            return
        if self._started:
            yield {"type": "message-metadata", "messageMetadata": about}
        yield {"type": "error", "errorText": about["error"]["detail"]} if turn.error else {"type": "abort"}


def _delta(kind: str, text: str, step: str) -> Chunk:
    return {"type": f"{kind}-delta", "id": f"{step}_{kind}", "delta": text}


def _input(call_id: str, tool: str, arguments: Any, executed: bool) -> Chunk:
    call = {"toolCallId": call_id, "toolName": tool}
    return {"type": "tool-input-available", **call, "input": arguments, "providerExecuted": executed}

"""The replies of the `/v1` routes, and how a turn becomes one, whole or in chunks."""

from typing import Literal, NotRequired

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from app.schemas.chat_completions.messages import ChatToolCall
from app.values.base import dumps
from app.values.calls import Stop, Usage
from app.values.events import ToolDelta
from app.values.messages import ToolCall
from app.values.turns import Turn

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]
_FINISH_REASONS: dict[str | None, FinishReason] = {
    Stop.LENGTH: "length",
    Stop.REFUSAL: "content_filter",
    "step_limit": "length",
}


class ChatReply(TypedDict):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ChatToolCall]]


class ChatChoice(TypedDict):
    index: int
    message: ChatReply
    finish_reason: FinishReason


class ChatPromptDetails(TypedDict):
    cached_tokens: int
    cache_write_tokens: NotRequired[int]


class ChatCompletionDetails(TypedDict):
    reasoning_tokens: int


class ChatUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: NotRequired[ChatPromptDetails]
    completion_tokens_details: NotRequired[ChatCompletionDetails]


class ChatCompletionOut(TypedDict):
    """`id` is the turn's. `usage` is null if the provider reported none."""

    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[ChatChoice]
    usage: ChatUsage | None


class ModelOut(BaseModel):
    id: str = Field(description="A profile's name.")
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "warmprefix"


class ModelsOut(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelOut]


def completion(turn: Turn, profile: str) -> ChatCompletionOut:
    reply: ChatReply = {"role": "assistant", "content": turn.text}
    if turn.reasoning:
        reply["reasoning_content"] = turn.reasoning
    if calls := _calls(turn):
        reply |= {"content": turn.text or None, "tool_calls": calls}
    return {
        "id": turn.id,
        "object": "chat.completion",
        "created": int(turn.created_at),
        "model": turn.outcome.model or profile,
        "choices": [{"index": 0, "message": reply, "finish_reason": _finish_reason(turn)}],
        "usage": _usage(turn.outcome.usage),
    }


class Chunks:
    """Encodes a stream's chunks. They name the profile as the model until the turn's model is settled."""

    def __init__(self, turn: Turn, profile: str) -> None:
        self._head = {
            "id": turn.id,
            "object": "chat.completion.chunk",
            "created": int(turn.created_at),
            "model": profile,
        }
        self._opening = dumps(self._head)[:-1] + b',"choices":[{"index":0,"delta":'
        self._begun: dict[str, int] = {}
        """The index of each call that has been streamed, by its id. The server's calls take none."""

    def delta(self, **delta: object) -> bytes:
        return b'%b%b,"finish_reason":null}]}' % (self._opening, dumps(delta))

    def of_call(self, piece: ToolDelta) -> bytes:
        if (index := self._begun.get(piece.id)) is not None:
            return self.delta(tool_calls=[{"index": index, "function": {"arguments": piece.arguments}}])
        index = self._begun[piece.id] = len(self._begun)
        return self.delta(tool_calls=[{"index": index, **_call(ToolCall(piece.id, piece.tool, ""))}])

    def ending(self, turn: Turn, *, with_usage: bool) -> list[bytes]:
        """Return the last chunks: any tool calls that were not streamed, the finish reason and the usage."""
        rest = enumerate((call for call in _calls(turn) if call["id"] not in self._begun), len(self._begun))
        chunks = [self.delta(tool_calls=[{"index": n, **call}]) for n, call in rest]
        head = self._head | {"model": turn.outcome.model}
        last = {"index": 0, "delta": {}, "finish_reason": _finish_reason(turn)}
        chunks.append(dumps(head | {"choices": [last]}))
        if with_usage:
            chunks.append(dumps(head | {"choices": [], "usage": _usage(turn.outcome.usage)}))
        return chunks


def _call(call: ToolCall) -> ChatToolCall:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _calls(turn: Turn) -> list[ChatToolCall]:
    return list(map(_call, turn.outcome.tool_calls))


def _finish_reason(turn: Turn) -> FinishReason:
    outcome = turn.outcome
    if outcome.tool_calls and outcome.stop_reason != Stop.LENGTH:
        return "tool_calls"
    return _FINISH_REASONS.get(outcome.stop_reason, "stop")


def _usage(usage: Usage | None) -> ChatUsage | None:
    if usage is None or usage.input_tokens is None or usage.output_tokens is None:
        return None
    shown: ChatUsage = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
    if usage.cached_tokens is not None:
        shown["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
        if usage.cache_write_tokens is not None:
            shown["prompt_tokens_details"]["cache_write_tokens"] = usage.cache_write_tokens
    if usage.reasoning_tokens is not None:
        shown["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return shown

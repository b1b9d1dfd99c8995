"""Tools, their calls and their results."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from app.schemas.common import Body, CallId, Name
from app.schemas.parts import PartIn, parts_of
from app.values.base import dumps_text
from app.values.messages import Tool, ToolResult
from app.values.tool_definitions import TOOL_NAME, of_an_object, with_type
from app.values.turns import Decision


class ToolIn(Body):
    """A tool that the client runs. OpenAI's shapes, and Anthropic's with `input_schema`, are accepted too."""

    name: str = Field(pattern=TOOL_NAME)
    description: str | None = None
    parameters: Annotated[dict[str, Any] | None, AfterValidator(of_an_object)] = Field(
        default=None, description="A JSON Schema of type object."
    )
    strict: bool | None = None
    type: Literal["function", "custom"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_any_shape(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = dict(given["function"] if isinstance(given.get("function"), dict) else given)
        fields.pop("cache_control", None)
        if "input_schema" in fields:
            fields["parameters"] = fields.pop("input_schema")
        return fields

    def value(self) -> Tool:
        return Tool(self.name, self.description or "", with_type(self.parameters), strict=bool(self.strict))


def _distinct(tools: list[ToolIn]) -> list[ToolIn]:
    if repeated := [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]:
        raise ValueError(f"names {', '.join(repeated)} more than once")
    return tools


ToolsIn = Annotated[list[ToolIn], AfterValidator(_distinct)]


def tools_of(tools: list[ToolIn] | None) -> tuple[Tool, ...] | None:
    return None if tools is None else tuple(tool.value() for tool in tools)


class ToolResultIn(Body):
    id: CallId
    content: Any = Field(
        default=None, description="Text. Any other JSON value reaches the model as JSON text."
    )
    parts: list[PartIn] | None = Field(default=None, description="Text and files, in place of `content`.")
    is_error: bool = False

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.parts is None and "content" not in self.model_fields_set:
            raise ValueError("needs content or parts")
        if self.parts is not None and self.content is not None:
            raise ValueError("takes content or parts, not both")
        return self

    def value(self) -> ToolResult:
        if self.parts is not None:
            return ToolResult(self.id, parts_of(self.parts), self.is_error)
        text = self.content if isinstance(self.content, str) else dumps_text(self.content)
        return ToolResult(self.id, text, self.is_error)


class ApprovalIn(Body):
    id: CallId
    approved: bool = Field(strict=True)
    reason: str | None = Field(default=None, max_length=10_000, description="Told to the model on a denial.")

    def value(self) -> Decision:
        return Decision(self.id, self.approved, self.reason or "")


class ToolCallOut(BaseModel):
    id: str
    name: str
    arguments: str = Field(description="JSON text, exactly as the model wrote it.")


class ToolOut(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]
    source: str


class ReloadIn(Body):
    tools: ToolsIn | None = None
    toolsets: list[Name] | None = None


class ToolChangesOut(BaseModel):
    added: list[str]
    removed: list[str]
    changed: list[str]

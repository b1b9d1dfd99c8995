"""A turn's options, spelled as in Chat Completions."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from app.schemas.common import Body, Name
from app.services.prefix.setup_changes import SetupChange
from app.services.turns.options import forces_a_call
from app.services.turns.request import TurnRequest
from app.values.calls import Sampling
from app.values.prefix import Choices

StopText = Annotated[str, Field(min_length=1)]


class JsonSchemaIn(Body):
    name: str = Field(default="response", pattern=r"^[a-zA-Z0-9_-]{1,64}$")
    description: str | None = None
    schema_: dict[str, Any] = Field(alias="schema")
    strict: bool | None = None


class ResponseFormatIn(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchemaIn | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('needs json_schema if its type is "json_schema", and takes none otherwise')
        return self


class OptionsIn(Body):
    """Model settings for one turn. The last three are part of the provider's cache key."""

    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: StopText | Annotated[list[StopText], Field(max_length=16)] | None = None
    max_output_tokens: int | None = Field(default=None, gt=0, lt=2**31)
    response_format: ResponseFormatIn | None = None
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] | None = None
    reasoning_effort: Name | None = None

    def applied_to(self, request: TurnRequest) -> TurnRequest:
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())
        return request.replace(
            options=tuple(name for name, value in self if value not in (None, [])),
            sampling=Sampling(self.max_output_tokens, self.temperature, self.top_p, stop, self.seed),
            setup_change=self.added_to(request.setup_change),
        )

    def added_to(self, change: SetupChange) -> SetupChange:
        choices = self._choices()
        # A tool that the model must call cannot wait for the pin's next update.
        return change.replace(choices=choices, tools_now=forces_a_call(choices))

    def _choices(self) -> Choices:
        """Return the options in the cache key. A stated default is dropped, so that it breaks no cache."""
        shape = self.response_format
        plain = shape is None or shape.type == "text"
        return Choices(
            tool_choice=None if self.tool_choice == "auto" else self.tool_choice,
            response_format=shape.model_dump(by_alias=True, exclude_none=True)
            if shape and not plain
            else None,
            reasoning_effort=self.reasoning_effort,
        )

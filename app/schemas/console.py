"""The console's forms. A browser sends every field as text, and an unfilled one as empty text."""

import re
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field, Json, field_validator, model_validator

from app.schemas.common import Name
from app.schemas.refresh import GuardIn, RefreshIn
from app.schemas.rehearsals import RehearsalIn
from app.values.rollouts import Preview
from app.values.sessions import DEFAULT

MARGINS = tuple(GuardIn.model_fields)


class DraftForm(BaseModel):
    """The chat box while somebody types."""

    message: str = ""
    instructions: str = ""
    profile: Name = DEFAULT
    nonce: Name | None = None
    """A random value, by which a form that is sent twice runs only once."""


class ChatForm(DraftForm):
    message: Annotated[str, Field(pattern=r"\S")] = Field()


def _percent(text: str) -> str:
    return text.removesuffix("%").strip()


def _margin(name: str, text: str) -> float | str | None:
    """Read a margin of the guard. People type each but the score's as a percentage."""
    if text.lower() == "off":
        return None
    with suppress(ValueError):
        return float(text) if name == "score" else float(_percent(text)) / 100
    return text


class RefreshForm(RefreshIn):
    """The body of `POST /refresh` as people type it, with each margin of the guard as a field of its own."""

    @model_validator(mode="before")
    @classmethod
    def _read(cls, typed: dict[str, str]) -> dict[str, object]:
        fields: dict[str, object] = {name: text for name, text in typed.items() if name not in MARGINS}
        if "percent" in typed:
            fields["percent"] = _percent(typed["percent"])
        if "steps" in typed:
            fields["steps"] = re.findall(r"[^\s,%]+", typed["steps"])
        if guard := {name: _margin(name, typed[name]) for name in MARGINS if name in typed}:
            fields["guard"] = guard
        return fields


class RehearsalForm(RehearsalIn):
    @field_validator("max_usd", mode="before")
    @classmethod
    def _without_its_sign(cls, text: str) -> str:
        return text.removeprefix("$")


class DryRun(BaseModel):
    """What a dry run was asked and what it found, which its page sends back with the confirmation."""

    fields: dict[str, str]
    version: Name
    newest_epoch: int

    def preview(self) -> Preview:
        return Preview(self.version, self.newest_epoch)


class RollbackForm(BaseModel):
    """What the button said that it would do."""

    version: Name
    withdrawn: str = ""
    """The ids of the versions that it takes back, with spaces between them."""


class ConfirmForm(BaseModel):
    previewed: Json[DryRun] | None = None
    """The dry run that is being confirmed. Without it, nothing is recorded."""

"""The console's forms. A browser sends every field as text, and an unfilled one as empty text."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, Json

from app.schemas.common import Name
from app.values.epochs import Mode
from app.values.profile import Seconds
from app.values.rollouts import Preview, RefreshRequest
from app.values.sessions import DEFAULT


class ChatForm(BaseModel):
    message: Annotated[str, Field(pattern=r"\S")]
    instructions: str = ""
    profile: Name = DEFAULT
    nonce: Name | None = None
    """A random value, by which a form that is sent twice runs only once."""


class RefreshForm(BaseModel):
    profile: Name | None = None
    session_id: Name | None = None
    mode: Mode = Mode.NEXT_TURN
    deadline: Seconds | None = None
    percent: Annotated[float, BeforeValidator(lambda text: text.removesuffix("%").strip())] = 100
    version: Name | None = None

    def request(self) -> RefreshRequest:
        return RefreshRequest(**self.model_dump())


class DryRun(BaseModel):
    """What a dry run was asked and what it found, which its page sends back with the confirmation."""

    fields: dict[str, str]
    version: Name
    newest_epoch: int

    def preview(self) -> Preview:
        return Preview(self.version, self.newest_epoch)


class ConfirmForm(BaseModel):
    previewed: Json[DryRun] | None = None
    """The dry run that is being confirmed. Without it, nothing is recorded."""

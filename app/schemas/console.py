"""The console's forms. A browser sends every field as text, and an unfilled one as empty text."""

from typing import Annotated

from pydantic import BaseModel, Field

from app.schemas.common import Name
from app.values.epochs import Mode
from app.values.profile import Seconds
from app.values.rollouts import RefreshRequest
from app.values.sessions import DEFAULT


class ChatForm(BaseModel):
    message: Annotated[str, Field(pattern=r"\S")]
    instructions: str = ""
    profile: Name = DEFAULT
    nonce: Name | None = None
    """Makes a form that is sent twice run once."""


class RefreshForm(BaseModel):
    profile: Name | None = None
    session_id: Name | None = None
    mode: Mode = Mode.NEXT_TURN
    deadline: Seconds | None = None
    percent: float = 100
    version: Name | None = None
    previewed: Name | None = None
    """The version that the dry run showed. Without it, nothing is recorded."""

    def request(self, *, dry_run: bool) -> RefreshRequest:
        return RefreshRequest(**self.model_dump(exclude={"previewed"}), dry_run=dry_run)

"""The bodies of the routes that warm a session ahead of its next turn, and their reply."""

from pydantic import BaseModel, Field

from app.schemas.common import UsageOut
from app.schemas.options import OptionsIn
from app.schemas.turns import CacheOut, KeyIn, SetupIn
from app.services.warming.service import NextTurn, Warmed
from app.values.calls import Usage
from app.values.messages import text_tokens
from app.values.warming import Reason


class WarmIn(SetupIn):
    """What is known of the next turn. Each field means what it does there."""

    input: str | None = Field(
        default=None, description="The draft so far. Only its size is used, to see whether it must compact."
    )
    options: OptionsIn | None = Field(default=None, description="Without it, the last turn's are assumed.")

    def next_turn(self) -> NextTurn:
        change = self._setup_change()
        return NextTurn(
            self.options.added_to(change) if self.options else change, text_tokens(self.input or "")
        )


class KeyedWarmIn(KeyIn, WarmIn):
    """A warming for a conversation key."""


class WarmOut(BaseModel):
    session_id: str
    warmed: bool = Field(description="Whether the model has read the prompt for this request.")
    reason: Reason | None = Field(description="Why there was nothing to do.")
    usage: UsageOut
    cache: CacheOut | None = Field(description="Null unless it warmed.")

    @classmethod
    def of(cls, warmed: Warmed) -> "WarmOut":
        if isinstance(outcome := warmed.outcome, Reason):
            fields = {"warmed": False, "reason": outcome, "usage": Usage(), "cache": None}
        else:
            fields = {"warmed": True, "reason": None, "usage": outcome.usage, "cache": outcome.verdict}
        return cls.model_validate({"session_id": warmed.session_id, **fields}, from_attributes=True)

"""What an operator asks of a rehearsal, and the reports on it, which are the API's replies too."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from app.values.base import Value
from app.values.replies import Out

DEFAULT_TURNS = 20
MAX_TURNS = 200
DEFAULT_USD = 2.0
MAX_QUESTION_CHARS = 4000

RehearsalStatus = Literal["running", "completed", "failed"]
Preference = Literal["before", "after", "tie"]


class RehearsalRequest(Value):
    profile: str | None = None
    version: str | None = None
    """A published version to try in place of the one that a refresh would roll out."""
    turns: int = DEFAULT_TURNS
    max_usd: float = DEFAULT_USD
    judge: str | None = None
    """The question by which a model compares each pair of replies."""


class RehearsedCallOut(Out):
    name: str
    arguments: str = Field(description="JSON text, exactly as the model wrote it.")


class RehearsedUsageOut(Out):
    """Tokens and cost. A figure that is unknown is null."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = Field(
        default=None, description="As billed. A real turn usually met a warm cache, and a rehearsal does not."
    )
    uncached_cost_usd: float | None = Field(
        default=None, description="The cost with no cache, which is the figure to compare."
    )


class SideErrorOut(Out):
    code: str
    detail: str


class SideOut(RehearsedUsageOut):
    """One version's answer to a turn, over all of its steps."""

    text: str
    tool_calls: tuple[RehearsedCallOut, ...]
    stop_reason: str | None = None
    refused: bool = Field(default=False, description="Whether the provider reported a refusal.")
    error: SideErrorOut | None = None


class JudgementOut(Out):
    """What the judge said of a pair, in both orders."""

    labelled_by: Literal["model"] = "model"
    model: str
    verdict: Preference | None = Field(description="The better reply. Null unless both orders agree.")
    answers: tuple[Preference | None, ...] = Field(
        description="With the old reply first, and then with the new one first. Null if it was unreadable."
    )
    reasons: tuple[str, ...] = Field(description="The judge's words. It calls the first reply A.")


class PairOut(Out):
    session_id: str
    turn_id: str
    input: str = Field(description="The user's message, or the tool results that the turn began with.")
    version: str = Field(description="The version that gave `before`.")
    score: float | None = Field(description="The feedback on `before`.")
    comment: str | None
    before: SideOut
    after: SideOut
    tool_calls_changed: bool
    judgement: JudgementOut | None = None


class SideSumsOut(RehearsedUsageOut):
    failures: int = 0
    refusals: int = 0
    tool_calls: int = 0
    characters: int = Field(default=0, description="The length of the replies' text.")


class JudgeSumsOut(Out):
    """How many pairs the judge found better, worse or the same under the rehearsed version."""

    labelled_by: Literal["model"] = "model"
    model: str
    better: int = 0
    worse: int = 0
    ties: int = 0
    disagreed: int = Field(default=0, description="The pairs on which the two orders gave two answers.")
    unreadable: int = Field(default=0, description="The pairs that lack a readable answer in either order.")


class RehearsalSummaryOut(Out):
    compared: int = 0
    skipped: dict[str, int] = Field(default={}, description="The turns that were not replayed, by reason.")
    tool_calls_changed: int = 0
    outages: int = Field(default=0, description="The failures in which the provider was down or overloaded.")
    usual_outage_rate: float = Field(default=0, description="The share of real turns that failed that way.")
    before: SideSumsOut = SideSumsOut()
    after: SideSumsOut = SideSumsOut()
    judge: JudgeSumsOut | None = None


class RehearsalOut(Out):
    id: str
    profile: str
    version: str
    status: RehearsalStatus = Field(description="`failed` means that the rehearsal itself broke off.")
    requested_by: str
    created_at: datetime
    judge: str | None
    max_usd: float
    cost_usd: float = Field(description="What it has spent, the judge's calls included.")
    turns: int = Field(description="The size of the sample.")
    done: int = Field(description="How many of those turns are dealt with.")
    passed: bool | None = Field(description="Null while it runs. False too if nothing was compared.")
    reason: str | None = Field(description="Why it passed or did not, in whole sentences.")
    summary: RehearsalSummaryOut


class RehearsalDetailOut(RehearsalOut):
    data: tuple[PairOut, ...] = Field(description="The pairs so far, less those of erased sessions.")

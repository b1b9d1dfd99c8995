"""What each idle policy would have cost."""

from pydantic import BaseModel, Field


class PolicyOut(BaseModel):
    name: str
    cost_usd: float = Field(description="Input, pings and summaries, without the turns' own output.")
    pings: int
    summaries: int
    settings: str | None = Field(description="Its lines for profile.toml; null if it cannot be set.")


class IdleSpendOut(BaseModel):
    calls: int
    cost_usd: float
    saved_usd: float = Field(description="What later turns saved, before `cost_usd` is subtracted.")


class AdviceOut(BaseModel):
    profile: str
    sessions: int
    requests: int
    skipped_requests: int = Field(description="Requests on a model with no known price or cache lifetime.")
    policies: list[PolicyOut]
    best: str | None = Field(description="The cheapest policy that can be configured; null with no traffic.")
    pings: IdleSpendOut | None = Field(description="What pings really cost and saved; null for a trace.")
    summaries: IdleSpendOut | None = Field(description="The same for idle summaries.")

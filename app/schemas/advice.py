"""What each idle policy would have cost."""

from pydantic import BaseModel, Field


class PolicyOut(BaseModel):
    name: str
    cost_usd: float = Field(description="Input, pings and summaries, without the turns' own output.")
    pings: int
    summaries: int
    settings: str | None = Field(description="The lines of profile.toml that choose it, if any can.")


class IdleSpendOut(BaseModel):
    calls: int
    cost_usd: float
    saved_usd: float = Field(description="What later turns were spared, before `cost_usd` is taken off.")


class AdviceOut(BaseModel):
    profile: str
    sessions: int
    requests: int
    skipped_requests: int = Field(description="Left out, since their model has no known price or lifetime.")
    policies: list[PolicyOut]
    best: str | None = Field(description="The cheapest policy that can be configured; null with no traffic.")
    pings: IdleSpendOut | None = Field(description="What pings really cost and saved; null for a trace.")
    summaries: IdleSpendOut | None = Field(description="The same for idle summaries.")

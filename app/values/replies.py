"""The base of the models that the API replies with."""

from datetime import UTC, datetime

from pydantic import BaseModel, ConfigDict


class Out(BaseModel):
    """A reply that can be read from a value's attributes. Seconds since 1970 become a time in UTC."""

    model_config = ConfigDict(frozen=True, from_attributes=True)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)

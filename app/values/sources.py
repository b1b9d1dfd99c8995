"""Where a profile's files come from."""

from enum import StrEnum

from app.values.base import Value


class Origin(StrEnum):
    EDIT = "edit"
    """A folder, which `publish = "auto"` published."""
    REFRESH = "refresh"
    """A folder, which an operator chose."""
    PUSH = "push"


class Source(Value):
    """The files that a profile was last given, as every replica knows them."""

    digest: str
    origin: Origin
    folder: str | None
    """The machine and the path that they were read from."""
    recorded_at: float
    """When it was recorded, by the system's clock, since it is compared with the times of files."""

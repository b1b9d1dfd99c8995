"""Where a profile's files come from."""

from app.values.base import Value


class Source(Value):
    """One state of a profile's files, as every replica knows it."""

    digest: str
    folder: str | None
    """The machine and the path that they were read from, or None if they were pushed."""
    number: int
    """Their place in the order in which the profile's files appeared.

    Files with a higher number than the current source are an edit that has yet to be published.
    """

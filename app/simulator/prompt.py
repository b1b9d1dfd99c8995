"""A prompt as a cache sees it: a chain of segments, each with a digest of all that leads up to its end."""

from typing import NamedTuple

from msgspec.json import encode
from xxhash import xxh3_64_digest, xxh3_64_intdigest

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1000


class Point(NamedTuple):
    """A place in a prompt."""

    digest: int
    size: int

    @property
    def tokens(self) -> int:
        return count_tokens(self.size)


class Segment(NamedTuple):
    seed: int
    data: bytes
    digest: int
    end: int


class Prompt:
    def __init__(self) -> None:
        self.digest = 0
        self.size = 0
        self.segments: list[Segment] = []
        self.sections: dict[str, Point] = {}
        """The end of each part before the messages, keyed by the diagnostics' name for a change to it."""

    @property
    def end(self) -> Point:
        return Point(self.digest, self.size)

    def add(self, data: bytes) -> None:
        seed = self.digest
        self.digest = xxh3_64_intdigest(data, seed)
        self.size += len(data)
        self.segments.append(Segment(seed, data, self.digest, self.size))

    def salt(self, *settings: object) -> None:
        """Make all that follows depend on settings that take up no tokens."""
        self.digest = xxh3_64_intdigest(encode(settings, order="sorted"), self.digest)

    def close_section(self, reason: str) -> None:
        self.sections[reason] = self.end


def count_tokens(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def image_bytes(source: object) -> bytes:
    """Return bytes that stand in for an image: of fixed length, and different for each image."""
    digest = xxh3_64_digest(encode(source))
    return digest * (IMAGE_TOKENS * BYTES_PER_TOKEN // len(digest))

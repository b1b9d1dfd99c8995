"""Signatures for reasoning. They hold all that a check needs, so they outlive the process that made them."""

import re
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

SEAL = re.compile(r"sim([0-9a-f]{16})([0-9a-f]{16})[0-9a-f]{16}")
SURROGATE = re.compile("[\ud800-\udfff]")


class Binding(NamedTuple):
    """Digests of the conversation before a piece of reasoning, and of the piece before. Zero means none."""

    conversation: int = 0
    previous: int = 0


def seal(text: str, binding: Binding) -> str:
    # A scripted lone surrogate can only come back repaired, and that is not tampering.
    return _signed(f"sim{binding.conversation:016x}{binding.previous:016x}", SURROGATE.sub("\ufffd", text))


def unseal(text: str, signature: str) -> Binding | None:
    """Return what a signature is bound to, or None if the text or the signature was altered."""
    match = SEAL.fullmatch(signature)
    if not match or signature != _signed(signature[: match.end(2)], text):
        return None
    return Binding(int(match[1], 16), int(match[2], 16))


def _signed(head: str, text: str) -> str:
    return head + xxh3_64_hexdigest((head + text).encode())

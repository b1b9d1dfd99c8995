"""Hides the operator's key, and other private text, in what a provider wrote before a client sees it."""

import re
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import quote

from app.values.base import replace_lone_surrogates

MAX_ERROR_BYTES = 65_536
MAX_QUOTE = 300
_HIDDEN = b"[hidden]"
_SECRET_LENGTH = 20
"""The length below which a key may be a word, such as `ollama`. Such a key is hidden only in errors."""
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)')
_ABBREVIATED = re.compile(rb"(?<![\w*-])([\w-]*+)(?:\*{3,}+|\.{3})([\w-]*+)")
_PRIVATE = re.compile(
    r"\b[a-z][a-z0-9+]*://\S+|\b(sk|org)-[\w*.-]{6,}|\S*\*{3,}\S*"
    r"|\bbearer (?!(tokens?|auth|authentication)[.,:]?(\s|$))\S+"
    r"|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?|\[[0-9a-f]*:[0-9a-f:]+\](:\d+)?|\b[a-z][\w.-]*:\d{2,5}\b",
    re.IGNORECASE,
)


def safe_quote(message: str, private: Iterable[str]) -> str:
    """Shorten a provider's message, and hide `private` and whatever looks like a key or an address."""
    shown = _PRIVATE.sub(_HIDDEN.decode(), " ".join(hidden(message, private)[:2000].split()))
    return shown[:MAX_QUOTE] + "…" if len(shown) > MAX_QUOTE else shown


def hidden(message: str, private: Iterable[str]) -> str:
    """Return the message with each of the `private` texts hidden."""
    data = replace_lone_surrogates(message).encode()
    for text in filter(None, private):
        data = Secret(text).hide(data)
    return data.decode()


class Secret:
    """A text to hide, with the spellings that it has in JSON and in a URL."""

    def __init__(self, text: str) -> None:
        escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        spellings = (escaped.replace("/", "\\/"), escaped, quote(text, safe=""), text)
        self.spellings = [spelling.encode() for spelling in dict.fromkeys(spellings)]
        self.may_be_word = len(text) < _SECRET_LENGTH

    def hide(self, data: bytes) -> bytes:
        """Replace the secret in `data`. One that may be a word is left alone inside a longer word."""
        for spelling in self.spellings:
            if not self.may_be_word:
                data = data.replace(spelling, _HIDDEN)
            elif spelling in data:
                data = re.sub(rb"(?<![^\W_])%b(?![^\W_])" % re.escape(spelling), _HIDDEN, data)
        return data


class KeyFilter:
    """Hides a key in a body that is read in chunks, even where the key is split between two of them."""

    def __init__(self, read: Callable[[], Awaitable[bytes]], key: str, *, failed: bool) -> None:
        self.secret = Secret(key)
        self._next = read
        self._key = key.encode()
        self._characters = frozenset(b"".join(self.secret.spellings))
        self._failed = failed
        self._bytes_to_collect = MAX_ERROR_BYTES if failed else 1
        self._held = b""
        self._ended = False

    async def read(self) -> bytes:
        """Return the next bytes, with the key hidden.

        An error is read whole. Of any other reply, only an ending that may begin the key is held back.
        """
        while not self._ended:
            chunk = await self._next()
            data, self._ended = self._held + chunk, not chunk
            self._held = data
            if chunk and len(data) < self._bytes_to_collect:
                continue
            if not self._failed and b'"error"' in data:
                self._failed = bool(_ERROR.search(data))
            if self._failed:
                data = _ABBREVIATED.sub(self._hide_abbreviation, self.secret.hide(data))
            elif not self.secret.may_be_word:
                data = self.secret.hide(data)
            end = len(data) - (
                self._partial_key_length(data) if chunk and data[-1] in self._characters else 0
            )
            self._held = data[end:]
            if end:
                return data[:end]
        return b""

    def _hide_abbreviation(self, found: re.Match[bytes]) -> bytes:
        """Hide an abbreviation, such as `sk-proj-****wxyz`, if it shows the two ends of our key."""
        start, end = found.groups()
        is_ours = len(start + end) >= 4 and self._key.startswith(start) and self._key.endswith(end)
        return _HIDDEN if is_ours else found[0]

    def _partial_key_length(self, data: bytes) -> int:
        """Return how many of the last bytes could be the start of the key."""
        longest = 0
        for spelling in self.secret.spellings:
            at = data.find(spelling[:1], max(len(data) - len(spelling) + 1, 0))
            while at >= 0 and not spelling.startswith(data[at:]):
                at = data.find(spelling[:1], at + 1)
            longest = max(longest, len(data) - at if at >= 0 else 0)
        return longest

"""Hides the operator's key in a reply that goes to a tenant as the provider wrote it."""

import re
from urllib.parse import quote

from app.providers.pools import Response

_HIDDEN = b"[hidden]"
_SECRET_LENGTH = 20
"""A shorter key may be a word, such as `ollama`, that a model writes too. It is hidden only in errors."""
_ERROR_BYTES = 65_536
_ERROR = re.compile(rb'"error"(?!\s*:\s*null)')
_ABBREVIATED = re.compile(rb"(?<![\w*-])([\w-]*+)(?:\*{3,}+|\.{3})([\w-]*+)")


def without_key(response: Response, key: str) -> Response:
    hider = _Hider(response, key)
    headers = [(name, hider.hide(value)) for name, value in response.headers]
    return response._replace(headers=headers, read=hider.read)


class _Hider:
    def __init__(self, response: Response, key: str) -> None:
        self._next = response.read
        self._key = key.encode()
        escaped = key.replace("\\", "\\\\").replace('"', '\\"')
        spellings = (escaped.replace("/", "\\/"), escaped, quote(key, safe=""), key)
        self._spellings = [spelling.encode() for spelling in dict.fromkeys(spellings)]
        self._characters = frozenset(b"".join(self._spellings))
        self._is_secret = len(key) >= _SECRET_LENGTH
        self._failed = response.status >= 300
        self._least = _ERROR_BYTES if self._failed else 1
        self._held = b""
        self._ended = False

    async def read(self) -> bytes:
        """An error is read whole. Of any other reply, only an ending that may begin the key waits."""
        while not self._ended:
            chunk = await self._next()
            data, self._ended = self._held + chunk, not chunk
            self._held = data
            if chunk and len(data) < self._least:
                continue
            if not self._failed and b'"error"' in data:
                self._failed = bool(_ERROR.search(data))
            if self._failed:
                data = _ABBREVIATED.sub(self._hide_abbreviation, self.hide(data))
            elif self._is_secret:
                data = self.hide(data)
            end = len(data) - (self._begun(data) if chunk and data[-1] in self._characters else 0)
            self._held = data[end:]
            if end:
                return data[:end]
        return b""

    def hide(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            if self._is_secret:
                data = data.replace(spelling, _HIDDEN)
            elif spelling in data:
                data = re.sub(rb"(?<![^\W_])%b(?![^\W_])" % re.escape(spelling), _HIDDEN, data)
        return data

    def _hide_abbreviation(self, found: re.Match[bytes]) -> bytes:
        """Providers quote a key's two ends, as in `sk-proj-****wxyz`."""
        start, end = found.groups()
        is_ours = len(start + end) >= 4 and self._key.startswith(start) and self._key.endswith(end)
        return _HIDDEN if is_ours else found[0]

    def _begun(self, data: bytes) -> int:
        """How many of the last bytes could be the start of the key."""
        longest = 0
        for spelling in self._spellings:
            at = data.find(spelling[:1], max(len(data) - len(spelling) + 1, 0))
            while at >= 0 and not spelling.startswith(data[at:]):
                at = data.find(spelling[:1], at + 1)
            longest = max(longest, len(data) - at if at >= 0 else 0)
        return longest

"""How deep JSON is nested, found without parsing it."""

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_SQUARED = bytes.maketrans(b"{}", b"[]")
_CHUNK = 64 * 1024


def deeper_than(data: bytes, limit: int) -> bool:
    """Exact for well-formed JSON, and for any other up to its first fault. Memory use is constant."""
    if len(data) <= limit:
        return False
    depth, start, in_string = 0, 0, False
    while start < len(data):
        chunk = data[start : start + _CHUNK]
        start += _CHUNK
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"")
            start += chunk.endswith(b"\\")  # what it escapes opens the next chunk
            chunk = chunk.replace(b'\\"', b"")
        pieces = chunk.translate(_SQUARED, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        brackets = b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        # A stretch that cannot reach the limit even if it only opens is counted, not walked.
        position = 0
        while position < len(brackets):
            stretch = brackets[position : position + max(limit - depth, 1)]
            position += len(stretch)
            depth += 2 * stretch.count(b"[") - len(stretch)
            if depth > limit:
                return True
    return False

"""Parses server-sent events as bytes, since splitting text into lines would also split JSON at U+2028."""

_BOM = b"\xef\xbb\xbf"


class EventParser:
    """Extracts each event's data. Names are ignored, since all three formats repeat them in the data."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._after_cr and chunk[0] == 10:
            del lines[0]
        last = chunk[-1]
        self._after_cr = last == 13
        rest = None if last in (10, 13) else lines.pop()
        if lines and self._unfinished:
            lines[0] = b"".join((*self._unfinished, lines[0]))
            self._unfinished.clear()
        if rest:
            self._unfinished.append(rest)

        events = []
        data = self._data
        for line in lines:
            if line.startswith(b"data: "):
                data.append(line[6:])
            elif not line:
                if event := b"\n".join(data):
                    events.append(event)
                data.clear()
            elif line.startswith((b"data:", _BOM + b"data:")):
                data.append(line.partition(b":")[2].removeprefix(b" "))
        return events

"""Reads recorded conversations from a CSV file, which has one row for each request."""

import csv
import gzip
import io
import math
import re
import zlib
from pathlib import Path

from app.errors import Invalid
from app.services.profiles.files.text import BinaryFile, FileError, decode
from app.settings import MIB
from app.values.idle import Trace, TracedRequest

MAX_BYTES = 128 * MIB
_SIZES = ("input_tokens", "reusable_tokens", "shared_tokens", "output_tokens")
_GROUPED = re.compile(r"\d{1,3}\.\d{3}")
"""A number such as 1.000, which may mean one or a thousand."""
_REQUIRED = ("session", "seconds", *_SIZES)


def read_traces(path: Path) -> list[Trace]:
    """Return the sessions, in the order of their first rows. A file named *.gz is decompressed."""
    try:
        sessions = _sessions(decode(_contents(path))[0])
    except FileError as error:
        advice = " If it is gzipped, end its name with .gz." if isinstance(error, BinaryFile) else ""
        place = f", line {error.line}," if error.line else ""
        raise Invalid("invalid_trace", f"{path}{place} {error.cause}{advice}") from None
    return [Trace(tuple(sorted(requests, key=lambda request: request.seconds))) for requests in sessions]


def _contents(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FileError(f"is named .gz, but is not a whole gzip file ({error}).") from None
    if len(data) > MAX_BYTES:
        raise FileError(f"holds more than {MAX_BYTES // MIB} MiB. Give a part of it.")
    return data


def _sessions(text: str) -> list[list[TracedRequest]]:
    reader = csv.reader(io.StringIO(text), skipinitialspace=True)
    rows = filter(any, ([cell.strip() for cell in row] for row in reader))
    found: dict[str, list[TracedRequest]] = {}
    try:
        names = [name.lower() for name in next(rows, [])]
        if unclear := [name for name in _REQUIRED if names.count(name) != 1]:
            raise FileError(
                f"needs one column each for {', '.join(unclear)}, but starts with {','.join(names)[:80]!r}. "
                "Save it with the columns' names in the first row, and with commas between the cells."
            )
        for cells in rows:
            if any(cells[len(names) :]):
                cause = "has more cells than the first row. Write numbers without commas, such as 1200.5."
                raise FileError(cause, reader.line_num)
            row = dict(zip(names, cells, strict=False))
            if not row.get("session"):
                raise FileError("has no session. Name it in every row.", reader.line_num)
            found.setdefault(row["session"], []).append(_request(row, reader.line_num))
    except csv.Error as error:
        raise FileError(f"is not CSV: {error}.", reader.line_num) from None
    if not found:
        raise FileError("has no requests.")
    *others, last = found.values()
    requests = [request for session in others for request in session]
    sums = sum(each.input for each in requests), sum(each.output for each in requests)
    if len(requests) > 1 and [(each.input, each.output) for each in last] == [sums]:
        raise FileError("ends with a row of totals, which is no request. Delete that row.")
    return list(found.values())


def _request(row: dict[str, str], line: int) -> TracedRequest:
    def number(column: str, *, whole: bool) -> float:
        given = row.get(column, "")
        try:
            value = float(given)
        except ValueError:
            value = math.nan
        if not 0 <= value < 1e12 or (whole and (not value.is_integer() or _GROUPED.fullmatch(given))):
            kind = "a whole number from 0 up, such as 1200" if whole else "a number from 0 up, such as 1200.5"
            raise FileError(f"has {given[:40]!r} for {column}, which must be {kind}.", line)
        return value

    size, reusable, shared, output = (int(number(column, whole=True)) for column in _SIZES)
    awaits_tool = row.get("stop", "").lower() == "tool_use"
    return TracedRequest(number("seconds", whole=False), size, reusable, shared, output, awaits_tool)

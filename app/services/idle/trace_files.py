"""Reads recorded conversations from a CSV file, which has one row for each request."""

import csv
import gzip
import io
import math
import re
import zlib
from pathlib import Path

from app.errors import Invalid
from app.services.profiles.files.text import FileError, decode
from app.settings import MIB
from app.values.idle import Trace, TracedRequest

MAX_BYTES = 128 * MIB
_SIZES = ("input_tokens", "reusable_tokens", "shared_tokens", "output_tokens")
_ABOVE_THE_HEADER = re.compile(r'[\s,;"]*(?:sep=.[\s,;"]*)?', re.IGNORECASE)
"""Empty rows, and the line that tells a spreadsheet the delimiter."""
_REQUIRED = ("session", "seconds", *_SIZES)


def read_traces(path: Path) -> list[Trace]:
    """The sessions, in the order of their first rows. The file may be gzipped."""
    try:
        sessions = _sessions(decode(_contents(path))[0])
    except FileError as error:
        place = f", line {error.line}," if error.line else ""
        raise Invalid("invalid_trace", f"{path}{place} {error.cause}") from None
    return [Trace(tuple(sorted(requests, key=lambda request: request.seconds))) for requests in sessions]


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        try:
            data = (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(
                MAX_BYTES + 1
            )
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise FileError(f"is a damaged gzip file ({error}).") from None
    if len(data) > MAX_BYTES:
        raise FileError(f"holds more than {MAX_BYTES // MIB} MiB. Give a part of it.")
    return data


def _sessions(text: str) -> list[list[TracedRequest]]:
    above = _ABOVE_THE_HEADER.match(text)
    start = text.rfind("\n", 0, above.end() if above else 0) + 1
    delimiter = max(",;\t", key=text[start:].partition("\n")[0].count)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    skipped = text.count("\n", 0, start)
    found: dict[str, list[TracedRequest]] = {}
    try:
        header = next((cells for cells in rows if rows.line_num > skipped), [])
        names = [name.strip().lower() for name in header]
        if missing := [name for name in _REQUIRED if name not in names]:
            raise FileError(f"lacks these columns: {', '.join(missing)}.")
        for cells in rows:
            if cells != header and any(row := [cell.strip() for cell in cells]):  # joined files repeat it
                named = dict(zip(names, row, strict=False))
                found.setdefault(named.get("session", ""), []).append(
                    _request(named, delimiter, rows.line_num)
                )
    except csv.Error as error:
        raise FileError(f"is not CSV: {error}.", rows.line_num) from None
    if not found:
        raise FileError("has no requests.")
    return list(found.values())


def _request(row: dict[str, str], delimiter: str, line: int) -> TracedRequest:
    def number(column: str, *, whole: bool) -> float:
        given = row.get(column, "")
        try:
            # Spreadsheets part cells with semicolons where the comma is the decimal sign.
            value = float(given.replace(",", ".") if delimiter == ";" else given)
        except ValueError:
            value = math.nan
        if not 0 <= value < 1e12 or (whole and not value.is_integer()):
            kind = "a whole number" if whole else "a number"
            raise FileError(f"has {given[:40]!r} for {column}, which must be {kind} from 0 up.", line)
        return value

    size, reusable, shared, output = (int(number(column, whole=True)) for column in _SIZES)
    awaits_tool = row.get("stop", "").lower() == "tool_use"
    return TracedRequest(number("seconds", whole=False), size, reusable, shared, output, awaits_tool)

"""Reads recorded conversations from a CSV file, which has one row for each request."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

from app.errors import Invalid
from app.services.profiles.files.text import BinaryFile, FileError, decode
from app.settings import MIB
from app.values.idle import Trace, TracedRequest

MAX_BYTES = 128 * MIB
_SIZES = ("input_tokens", "reusable_tokens", "shared_tokens", "output_tokens")
_NUMBERS = ("seconds", *_SIZES)
_REQUIRED = ("session", *_NUMBERS)
_MAX_TITLE_LINES = 20
_TOTALS = ("total", "totals", "subtotal", "grand total", "sum")
_BY_DECIMAL_MARK = {
    ".": re.compile(r"(\d{1,15}|[1-9]\d{0,2}([, ']\d{3})+)?(\.\d*)?(e[-+]?\d+)?", re.IGNORECASE),
    ",": re.compile(r"(\d{1,15}|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?(e[-+]?\d+)?", re.IGNORECASE),
}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
"""As a count of tokens, 1.000 or 1,000 is never one."""

_Row = tuple[int, dict[str, str]]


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
    delimiter, start, names = _header(text)
    mark = _decimal_mark(_rows(text, delimiter, start, names), delimiter)
    found: dict[str, list[TracedRequest]] = {}
    for _, row in _rows(text, delimiter, start, names):
        seconds, *sizes = (_readings(row, column)[mark] for column in _NUMBERS)
        size, reusable, shared, output = map(int, sizes)
        request = TracedRequest(
            seconds, size, reusable, shared, output, _name(row.get("stop", "")) == "tool_use"
        )
        found.setdefault(row["session"], []).append(request)
    if not found:
        raise FileError("has no requests.")
    requests = [request for session in found.values() for request in session]
    sums = sum(each.input for each in requests), sum(each.output for each in requests)
    for name, (first, *others) in found.items():
        if len(requests) > 2 and not others and (2 * first.input, 2 * first.output) == sums:
            raise FileError(f"has a row of totals, {name[:40]!r}, which is no request. Delete that row.")
    return list(found.values())


def _name(cell: str) -> str:
    return "_".join(re.findall(r"\w+", cell.lower()))


def _header(text: str) -> tuple[str, int, list[str]]:
    """Find the row that names the columns, below any title. Returns the delimiter, its line and the names."""
    lines = enumerate(islice(io.StringIO(text), _MAX_TITLE_LINES + 1), 1)
    candidates = [
        (delimiter, number, [_name(cell) for cell in next(csv.reader([line[:65_536]], delimiter=delimiter))])
        for (number, line), delimiter in product(lines, ",;\t")
    ]
    found = max(candidates, key=lambda one: len(set(_REQUIRED) & set(one[2])), default=(",", 1, []))
    if unclear := [name for name in _REQUIRED if found[2].count(name) != 1]:
        raise FileError(
            f"needs one column each for {', '.join(unclear)}, but has {','.join(found[2])[:120]!r}. "
            "Put the columns' names in one row at the top."
        )
    return found


def _rows(text: str, delimiter: str, start: int, names: list[str]) -> Iterator[_Row]:
    """Yield each request's line and cells. A spreadsheet's rows of totals are no requests."""
    reader = csv.reader(islice(io.StringIO(text), start, None), delimiter=delimiter, skipinitialspace=True)
    totals = set(_TOTALS)
    try:
        for cells in filter(any, ([" ".join(cell.split()) for cell in row] for row in reader)):
            line, row = start + reader.line_num, dict(zip(names, cells, strict=False))
            if any(cells[len(names) :]):
                cause = "has more cells than there are columns. Write numbers without commas, such as 1200.5."
                raise FileError(cause, line)
            if not (session := row.get("session", "").lower()):
                raise FileError("has no session. Name it, or delete the row if it is no request.", line)
            if session == "session" and list(map(_name, cells)) == names:
                cause = "repeats the header. Delete it, once no two joined files use one name for a session."
                raise FileError(cause, line)
            if session.rstrip(":") not in totals:
                totals.add(f"{session} total")  # as a spreadsheet names a group's subtotal
                yield line, row
    except csv.Error as error:
        raise FileError(f"is not CSV: {error}.", start + reader.line_num) from None


def _decimal_mark(rows: Iterator[_Row], delimiter: str) -> str:
    """Return the one decimal mark with which all the numbers can be read."""
    marks, doubt = set(_BY_DECIMAL_MARK), None
    for line, row in rows:
        for column in _NUMBERS:
            readings, cell = _readings(row, column), row.get(column, "")
            marks &= readings.keys()
            if not marks:
                kind = "a whole number" if column in _SIZES else "a number"
                like = "written like the numbers before it" if readings else "from 0 up, such as 1200"
                raise FileError(f"has {cell[:40]!r} for {column}, which must be {kind} {like}.", line)
            if len(set(readings.values())) > 1 and (delimiter != "," or "," in cell):
                cause = f"has {cell!r} for {column}, which may be {readings['.']:g} or {readings[',']:g}."
                doubt = doubt or FileError(f"{cause} Save it without thousands separators.", line)
    if doubt and len(marks) > 1:
        raise doubt
    return "." if "." in marks else ","


def _readings(row: dict[str, str], column: str) -> dict[str, float]:
    """Return what a cell means with each decimal mark that makes it a valid number."""
    cell, found = row.get(column, ""), {}
    if cell.isdecimal() and len(cell) <= 12:
        return dict.fromkeys(_BY_DECIMAL_MARK, float(cell))
    for mark, pattern in _BY_DECIMAL_MARK.items():
        if pattern.fullmatch(cell):
            with suppress(ValueError):
                found[mark] = float(re.sub(f"[^\\deE+{mark}-]", "", cell).replace(mark, "."))
    if column in _SIZES:
        thousands = _THOUSANDS.fullmatch(cell)
        found = {
            m: value for m, value in found.items() if value.is_integer() and not (thousands and m in cell)
        }
    return {mark: value for mark, value in found.items() if value < 1e12}

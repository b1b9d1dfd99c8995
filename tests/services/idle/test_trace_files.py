import gzip
import re

import pytest

from app.errors import Invalid
from app.services.idle.trace_files import read_traces
from app.values.idle import Trace, TracedRequest

HEADER = "session,seconds,input_tokens,reusable_tokens,shared_tokens,output_tokens,stop\n"
ROWS = "a 1,0,100000,0,10000,50,tool_use\na 1,400.5,101000,100000,10000,50,end_turn\nb,0,1000,0,500,5,\n"
TRACE = HEADER + ROWS
TOTAL = "400.5,202000,100000,20500,105,\n"
SEMICOLONS = TRACE.replace(",", ";").replace(".", ",")


def grouped(text, separator, quote=""):
    return re.sub(r"\b(\d+)(000)\b", rf"{quote}\1{separator}\2{quote}", text)


SAVED_AS = {
    "plain": TRACE,
    "gzipped": gzip.compress(TRACE.encode()),
    "by Excel": "\ufeff,,\r\n" + TRACE.replace("\n", "\r\n") + ",,,,,,\r\n",
    "by pandas": TRACE.replace(",50,", ",50.0,").replace(",1000,", ",1e+03,").encode("utf-16"),
    "typed": ("\n" + HEADER.title() + ROWS.replace(" ", "\xa0", 1)).replace(",", ", "),
    "a report": 'Sessions in May\n"By Ann, Bo"\n\n'
    + HEADER.replace("_", " ").title()
    + grouped(f"{ROWS}Total,{TOTAL}", ",", '"'),
    "a total on top, of one column": f"{HEADER}Grand Total:,,202000,,,,\n{ROWS}",
    "subtotals": TRACE.replace("b,", "a 1 Total,,201000,,,100,\nb,"),
    "tabs": TRACE.replace(",", "\t"),
    "in Germany": "sep=;\n" + grouped(SEMICOLONS, "."),
    "in France": grouped(SEMICOLONS, "\u202f"),
}


@pytest.fixture
def read(tmp_path):
    def run(content):
        content = content.encode() if isinstance(content, str) else content
        path = tmp_path / ("trace.csv.gz" if content.startswith(b"\x1f\x8b") else "trace.csv")
        path.write_bytes(content)
        return read_traces(path)

    return run


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_trace_is_the_same_however_it_was_saved(read, saved):
    first = TracedRequest(0, 100_000, 0, 10_000, 50, awaits_tool=True)
    second = TracedRequest(400.5, 101_000, 100_000, 10_000, 50, awaits_tool=False)
    other = TracedRequest(0, 1000, 0, 500, 5, awaits_tool=False)
    assert read(SAVED_AS[saved]) == [Trace((first, second)), Trace((other,))]


def test_milliseconds_and_a_request_that_equals_a_sum_are_taken_as_they_are(read):
    (trace,) = read(f"{HEADER}a,0,1000,0,0,100,\na,9.125,2000,1000,0,100,\na,400,3000,2000,0,200,\n")
    assert [request.seconds for request in trace.requests] == [0, 9.125, 400]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("May\nsession,seconds\n", "needs one column each for input_tokens, .* but has 'session,seconds'"),
        (TRACE.replace("stop", "seconds"), "needs one column each for seconds,"),
        (TRACE + HEADER, "line 5, repeats the header"),
        (TRACE.replace("400.5", "400,5"), "line 3, has more cells"),
        (TRACE.replace("101000", "101.000"), "line 3, has '101.000' .* like the numbers before it"),
        (SEMICOLONS.replace("400,5", "400,125"), "line 3, has '400,125' for seconds, which may be 400125 or"),
        ("May\n" + TRACE.replace("a 1,400", ",400"), "line 4, has no session"),
        (f"{TRACE}Gesamt,{TOTAL}", "a row of totals, 'Gesamt'"),
        (HEADER, "has no requests"),
        (TRACE.replace("101000", "many"), "line 3, has 'many' for input_tokens"),
        (TRACE.replace("101000", "1e999"), "line 3, has '1e999' for input_tokens"),
        (TRACE.replace("400.5", "nan"), "line 3, has 'nan' for seconds"),
        (SAVED_AS["gzipped"][:-12], "not a whole gzip file"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "gzip",
)
def test_a_bad_trace_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(Invalid, match=cause):
        read(content)

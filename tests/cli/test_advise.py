import gzip

import pytest

from tests.support.edits import PRICES

HEADER = "session,seconds,input_tokens,reusable_tokens,shared_tokens,output_tokens,stop\n"
TRACE = (
    HEADER + "a,0,100000,0,10000,50,tool_use\na,400.5,101000,100000,10000,50,end_turn\nb,0,1000,0,500,5,\n"
)
SAVED_AS = {
    "plain": TRACE.encode(),
    "gzipped": gzip.compress(TRACE.encode()),
    "by Excel": b"\xef\xbb\xbf,,\r\n" + TRACE.replace("\n", "\r\n").encode() + b",,,,,,\r\n",
    "by pandas": TRACE.replace(",50,", ",50.0,").encode("utf-16"),
    "typed": ("\n" + HEADER.title() + TRACE.removeprefix(HEADER)).replace(",", ", ").encode(),
}


@pytest.fixture
def advise(warmprefix, home, tmp_path):
    warmprefix("init")
    (home / "profiles/default/profile.toml").write_text(f'[provider]\nkind = "anthropic"\n{PRICES}')

    def run(content, *options):
        path = tmp_path / ("trace.csv.gz" if content.startswith(b"\x1f\x8b") else "trace.csv")
        path.write_bytes(content)
        return warmprefix("advise", "--trace", path, *options)

    return run


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_trace_is_priced_under_each_policy_however_it_was_saved(advise, saved):
    costs = {
        policy["name"]: policy["cost_usd"] * 1e6
        for policy in advise(SAVED_AS[saved], "--json").json["policies"]
    }
    warm = 102_000 * 3.75 + 100_000 * 0.3
    assert costs["none"] == costs["auto"] == pytest.approx(202_000 * 3.75)
    assert costs["pings:1"] == pytest.approx(warm + 202_000 * 0.3)
    assert costs["oracle"] == pytest.approx(warm + 100_000 * 0.3)
    assert costs["long_lifetime"] == pytest.approx(102_000 * 6 + 100_000 * 0.3)


def test_a_spreadsheets_numbers_and_empty_cells_and_a_row_that_equals_a_sum_are_read(advise):
    clean = f"{HEADER}a,0,1000,0,0,100,\na,9,2000,1000,0,100,\na,400,3000,2000,0,200,\n"
    saved = clean.replace("1000,0,0", "1000.00,0,0").replace("3000", "3e+03").replace(",\n", ",,\n")
    assert advise(saved.encode()).ok == advise(clean.encode()).ok


def test_the_best_policy_is_shown_with_its_lines(advise):
    assert (
        'The best is pings:1. In profile.toml:\n\n[cache]\nkeep_warm = "fixed"\nkeep_warm_pings = 1'
        in advise(TRACE.encode()).ok
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"session,seconds\n", "needs one column each for input_tokens"),
        (TRACE.replace("stop", "seconds").encode(), "needs one column each for seconds,"),
        (TRACE.replace(",", ";").encode(), "with commas between the cells"),
        (f"Sessions in May\n{TRACE}".encode(), "starts with 'sessions in may'"),
        ((TRACE + HEADER).encode(), "line 5, has 'input_tokens' for input_tokens"),
        (TRACE.replace("400.5", "400,5").encode(), "line 3, has more cells"),
        (TRACE.replace("101000", "101.000").encode(), "line 3, has '101.000' for input_tokens"),
        (TRACE.replace("a,400", ",400").encode(), "line 3, has no session"),
        (f"{TRACE}Sum,400.5,202000,100000,20500,105,".encode(), "a row of totals"),
        (HEADER.encode(), "has no requests"),
        (TRACE.replace("101000", "many").encode(), "line 3, has 'many' for input_tokens"),
        (TRACE.replace("400.5", "nan").encode(), "line 3, has 'nan' for seconds"),
        (gzip.compress(TRACE.encode())[:-12], "not a whole gzip file"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(advise, content, cause):
    assert cause in advise(content).error


def test_a_gzipped_trace_under_another_name_is_refused_with_the_fix(warmprefix, tmp_path):
    (tmp_path / "trace.csv").write_bytes(SAVED_AS["gzipped"])
    assert "end its name with .gz" in warmprefix("advise", "--trace", tmp_path / "trace.csv").error


def test_a_profile_without_traffic_says_so(warmprefix):
    warmprefix("init")
    assert "no traffic" in warmprefix("advise").ok

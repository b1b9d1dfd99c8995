"""The relay's repair, the drift of a prompt on `/v1` and `warmprefix check` agree on what a time is."""

import pytest

from app.values.clock import TIMESTAMP, mask_clock, split_clock


@pytest.mark.parametrize(
    "time", ["7:05", "23:59:01.25", "09:30 PM", "9:30\u202fam", "9 am", "12PM", "07 p.m"]
)
def test_a_time_of_day_is_found_whole(time):
    assert split_clock(f"Hello\nTime:{time}\nBye") == ("Hello\nBye", [f"Time:{time}"])
    assert mask_clock(f"It is {time} here") == "It is 0 here"
    assert TIMESTAMP.search(f"As of 2026-01-05 {time}, we")[0] == f"2026-01-05 {time}"


@pytest.mark.parametrize("other", ["24:00", "1.2:30", "123:45", "9:301", "13 pm", "0 am", "5 amps", "v9am"])
def test_other_numbers_are_no_time(other):
    assert split_clock(other) == (other, []) and mask_clock(other) == other
    assert not TIMESTAMP.search(f"2026-01-05 {other}")


@pytest.mark.parametrize("moment", ["2026-01-05", "5.1.2026", "March 3rd, 2026", "Tuesday", "1798191000"])
def test_a_date_or_a_unix_time_is_masked_but_its_line_is_not_moved(moment):
    assert mask_clock(moment) == "0" and split_clock(moment) == (moment, [])

from app.routers.console.wording import dollars
from app.values.profile import format_duration, parse_duration


def test_an_amount_under_a_dollar_keeps_three_significant_digits():
    for amount, written in (
        (0.0112, "$0.0112"),
        (0.0149, "$0.0149"),
        (0.00003412, "$0.0000341"),
        (0.25, "$0.25"),
        (0.1, "$0.10"),
        (0.9996, "$1.00"),
        (1234.567, "$1,234.57"),
        (-0.0251, "\N{MINUS SIGN}$0.0251"),
        (0.3 - 0.1 - 0.2, "$0.00"),
    ):
        assert dollars(amount) == written


def test_a_length_of_time_is_written_as_a_form_takes_it():
    for written in ("87600h", "25h", "90m", "61s", "0.25s"):
        assert format_duration(parse_duration(written)) == written

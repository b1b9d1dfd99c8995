from app.routers.console.figures import guarded
from app.values.guarded import FigureOut


def row(name, low, high, allowed):
    amounts = {"candidate": 0.5 + (low + high) / 2, "stable": 0.5, "candidate_units": 3, "stable_units": 9}
    return guarded([FigureOut(name=name, low=low, high=high, allowed=allowed, **amounts)])[0]


def test_an_interval_is_placed_against_its_margin_on_the_side_that_is_worse():
    for name, low, high, allowed, standing in (
        ("failures", 0.02, 0.3, 0.01, "Beyond it"),
        ("failures", -0.1, 0.3, 0.01, "Not sure"),
        ("cost", -0.3, 0.01, 0.01, "Within it"),
        ("score", -0.5, -0.2, -0.1, "Beyond it"),
        ("score", -0.5, 0.2, -0.1, "Not sure"),
        ("score", 0.2, 0.5, -0.1, "Within it"),
    ):
        found = row(name, low, high, allowed)
        (start, end), gauge = found.gauge.beyond, found.gauge
        assert found.standing[0] == standing and 0 < gauge.low < gauge.estimate < gauge.high < 100
        assert (start < gauge.low and gauge.high < end) == (standing == "Beyond it")
    unguarded = row("latency", -20, 1500, None)
    assert (unguarded.interval, unguarded.allowed) == ("\N{MINUS SIGN}20 ms to +1.5 s", "any")

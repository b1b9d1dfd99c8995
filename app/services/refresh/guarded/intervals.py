"""Intervals for the difference between two means that stay valid however often they are read.

They are asymptotic confidence sequences, on the normal-mixture boundary of Robbins: see Waudby-Smith, Arbour,
Sinha, Kennedy and Ramdas, "Time-uniform central limit theory and asymptotic confidence sequences" (2024).
`risk` is the chance that the true difference ever lies below an interval, and also that it ever lies above.
"""

from collections.abc import Sequence
from math import dist, expm1, hypot, log, sqrt
from statistics import fmean

_PRIOR_UNITS = 0.25
"""The mixture's precision. A small one favours large differences, which should show in the first units."""


def between_shares(ones: Sequence[float], others: Sequence[float], risk: float) -> tuple[float, float]:
    """Bound the mean of `ones` less that of `others`, where all values lie between 0 and 1.

    Each mean is bounded as if its values were tosses of a coin, since nothing in that range varies more
    (Hoeffding, 1963). So equal values and rare events get honest widths. The two bounds are joined by
    squaring and adding (Newcombe, 1998).
    """
    errors = _standard_errors(len(ones), len(others), risk)
    one, other = fmean(ones), fmean(others)
    below = hypot(_reach(one, 0, len(ones), errors), _reach(other, 1, len(others), errors))
    above = hypot(_reach(one, 1, len(ones), errors), _reach(other, 0, len(others), errors))
    return one - other - below, one - other + above


def between_logs(ones: Sequence[float], others: Sequence[float], risk: float) -> tuple[float, float]:
    """Bound the mean of `ones` less that of `others`, where the values are logarithms of amounts."""
    one, other = fmean(ones), fmean(others)
    squares = dist(ones, [one] * len(ones)) ** 2 + dist(others, [other] * len(others)) ** 2
    # One made-up unit, off by a factor of e, keeps a few values that happen to agree from looking certain.
    variance = (squares + 1) / (len(ones) + len(others) - 1)
    error = sqrt(variance / len(ones) + variance / len(others))
    # A variance from few units may be far too small, so the boundary is widened as for Student's t.
    freedom = len(ones) + len(others) + 3
    reach = error * sqrt(freedom * expm1(_standard_errors(len(ones), len(others), risk) ** 2 / freedom))
    return one - other - reach, one - other + reach


def _standard_errors(ones: int, others: int, risk: float) -> float:
    """Return how many standard errors an interval reaches to each side, for samples of these sizes."""
    information = ones * others / (ones + others) / _PRIOR_UNITS
    return sqrt((1 + 1 / information) * log((1 + information) / (2 * risk) ** 2))


def _reach(mean: float, end: float, tosses: int, errors: float) -> float:
    """Return how far towards `end` a coin's true chance may lie from its mean, by their likelihood ratio."""
    near, far = mean, end
    while abs(far - near) > 1e-6:
        chance = (near + far) / 2
        heads = mean * log(mean / chance) if mean > 0 else 0
        tails = (1 - mean) * log((1 - mean) / (1 - chance)) if mean < 1 else 0
        near, far = (chance, far) if 2 * tosses * (heads + tails) < errors**2 else (near, chance)
    return abs(far - mean)

"""Writes amounts of money for people."""

import math

_SMALLEST_DIGIT = 9
"""Digits of an amount beyond this one are the noise of floating-point sums."""


def format_dollars(amount: float) -> str:
    """Format an amount in cents, or to three significant digits if it is less than a dollar."""
    size = round(abs(amount), _SMALLEST_DIGIT)
    digits = 2 - math.floor(math.log10(size)) if 0 < size < 1 else 2
    whole, _, fraction = f"{size:,.{digits}f}".partition(".")
    return f"{'-' if amount < 0 < size else ''}${whole}.{fraction.rstrip('0'):0<2}"

"""Decides whether the budgets leave room for a call. Pure functions."""

import math
from collections.abc import Sequence

from app.errors import Problem
from app.values.base import Value
from app.values.budgets import Cap
from app.values.calls import REHEARSING, Purpose

_RETRY_SECONDS = 10
"""The vendors' SDKs try again twice, and the calls under way need time to end before the last try."""
_TOO_DEAR = (
    "This request could cost far more than is left of this user's {} for today, and take what others need of "
    "the tenant's budget. Send less, or wait until midnight UTC."
)
_RESERVED = "Calls that are under way have reserved what is left of a {} budget. Try again."
_MIGHT_NOT_FIT = "This call could use up what is left of a {} budget, which is kept for turns."


class Balance(Value):
    """The dollars that were spent under a cap, and those that the calls under way have reserved."""

    cap: Cap
    spent: float
    reserved: float

    @property
    def left(self) -> float:
        return self.cap.limit - self.spent - self.reserved


def refusal(balances: Sequence[Balance], usd: float, purpose: Purpose, now: float) -> Problem | None:
    """Return why a call that would reserve `usd` may not begin, or None if it may."""
    # The cap that starts again last is named first, since waiting for another would not help.
    for balance in sorted(balances, key=_starts_again, reverse=True):
        if balance.spent >= balance.cap.limit:
            return _exceeded(balance.cap, balance.cap.when_spent, now)
    if cap := _crowds_others_out([balance.replace(reserved=0) for balance in balances], usd):
        return _exceeded(cap, _TOO_DEAR, now)
    # These run while a user is likely to write again, so they must fit whole and leave room for that turn.
    needed = usd if purpose in (Purpose.REVIEW, Purpose.TITLE, Purpose.WARM, *REHEARSING) else 0
    full = next((balance.cap for balance in balances if balance.left <= needed), None)
    if cap := full or _crowds_others_out(balances, usd):
        is_contended = any(balance.reserved for balance in balances)
        detail = (_RESERVED if is_contended else _MIGHT_NOT_FIT).format(f"${cap.limit:g}")
        return Problem(429, "budget_reserved", detail, retry_after=_RETRY_SECONDS, limit=cap.setting)
    return None


def _crowds_others_out(balances: Sequence[Balance], usd: float) -> Cap | None:
    """Return a person's cap if the call could pass it by more than it would leave of the tenant's."""
    by_setting = {balance.cap.setting: balance for balance in balances}
    own = by_setting.get("user_daily_usd")
    shared = [by_setting[name].left for name in ("daily_usd", "monthly_usd") if name in by_setting]
    if own and shared and usd - own.left > max(min(shared) - usd, 0):
        return own.cap
    return None


def _starts_again(balance: Balance) -> float:
    period = balance.cap.account.period
    return period.end if period else math.inf


def _exceeded(cap: Cap, detail: str, now: float) -> Problem:
    wait = cap.account.period.end - now if cap.account.period else None
    return Problem(
        402, "budget_exceeded", detail.format(f"${cap.limit:g}"), retry_after=wait, limit=cap.setting
    )

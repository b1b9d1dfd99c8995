"""What a browser is told of an error. It gets the status and the code, but only the details listed here."""

from app.errors import Problem
from app.values.turns import KEY_IS_SPENT

_SHOWN = frozenset(
    (
        *("invalid_request", "malformed_json", "incomplete_body", "empty_turn", "token_not_allowed"),
        *("body_too_large", "body_timeout", "json_too_deep", "too_many_values", "too_many_tools"),
        *("too_many_parts", "session_not_found", "turn_not_found", "attachment_not_found"),
        *("session_ended", "session_busy", "queue_full", "requires_action"),
        *("wrong_approvals", "wrong_tool_results", "idempotency_key_reused", "idempotency_key_spent"),
        *("turn_not_in_history", "later_turns", "turn_has_effects", "staff_message", "rate_limited"),
    )
)
"""The codes whose details speak only of the caller's own request and conversation."""

_BUSY = "The assistant is busy. Try again shortly."
_REWORDED = {
    "input_too_large": "This message is too long. Send less at once.",
    "context_overflow": "This conversation has grown too long. Start a new one.",
    "provider_rejected": "The assistant could not take this message. Try it in another form.",
    "unsupported_attachment": "The assistant cannot take this attachment. Try it in another form.",
    "provider_rate_limited": _BUSY,
    "budget_reserved": _BUSY,
    "overloaded": _BUSY,
    "shutting_down": _BUSY,
}
_SPENT = {
    "user_daily_usd": (
        "You have reached your limit of use for today, or this message would pass it. "
        "It starts again at midnight UTC."
    ),
    "daily_usd": "The assistant has reached its limit of use for today. It starts again at midnight UTC.",
    "monthly_usd": "The assistant has reached its limit of use for this month.",
}
_SESSION_SPENT = "This conversation has reached its limit of use."
_ANY_OTHER = "The assistant could not answer."

_MEMBERS = {
    "budget_exceeded": ("limit",),
    "rate_limited": ("limit",),
    "invalid_request": ("errors",),
    "wrong_approvals": ("unknown", "missing", "repeated", "decided"),
    "wrong_tool_results": ("unknown", "missing", "repeated"),
}
_OF_A_TURN = ("turn_id", "committed")


def detail_for_browser(code: str, detail: str, limit: str | None) -> str:
    """Return the words for an error. `limit` is the setting that was reached, if one was."""
    if code == "budget_exceeded":
        return _SPENT.get(limit or "", _SESSION_SPENT)
    return detail if code in _SHOWN else _REWORDED.get(code, _ANY_OTHER)


def problem_for_browser(problem: Problem) -> Problem:
    code, listed = problem.code, (*_OF_A_TURN, *_MEMBERS.get(problem.code, ()))
    members = {name: value for name, value in problem.members.items() if name in listed}
    detail = detail_for_browser(code, problem.detail, members.get("limit"))
    if problem.detail.endswith(KEY_IS_SPENT) and code not in _SHOWN:
        detail = f"{detail} {KEY_IS_SPENT}"
    return Problem(problem.status, code, detail, retry_after=problem.retry_after, **members)

"""OpenAI's error shapes."""

from app.simulator.exchange import Json
from app.simulator.script import Fault, Refusal

CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


def error(fault: Fault) -> Json:
    usual = "rate_limit_error" if fault.status == 429 else "invalid_request_error"
    return {
        "error": {
            "message": fault.message,
            "type": fault.type or ("server_error" if fault.status >= 500 else usual),
            "param": fault.param,
            "code": fault.code or (fault.type or CODES.get(fault.status)),
        }
    }


def responses_error_event(fault: Fault) -> Json:
    details = error(fault)["error"]
    return {**details, "type": "error", "code": details["code"] or details["type"], "sequence_number": 0}


def overflow(tokens: int, window: int) -> Refusal:
    return Refusal(
        f"This model's maximum context length is {window} tokens. "
        f"However, your messages resulted in {tokens} tokens.",
        code="context_length_exceeded",
    )

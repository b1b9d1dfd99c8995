"""Errors that a client is told about. Each has a stable code and a detail that says what to do."""

from typing import Any

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def anthropic_type(status: int) -> str:
    """Return the `type` that Anthropic's API gives an error with this status."""
    return _ANTHROPIC_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")


class Problem(Exception):
    def __init__(
        self, status: int, code: str, detail: str, *, retry_after: float | None = None, **members: Any
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.retry_after = retry_after
        self.members = members


class NotFound(Problem):
    def __init__(self, thing: str, name: object) -> None:
        super().__init__(404, f"{thing}_not_found", f"There is no {thing} {name!r}.")


class Conflict(Problem):
    def __init__(self, code: str, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(409, code, detail, retry_after=retry_after)


class SessionEnded(Conflict):
    def __init__(self) -> None:
        super().__init__("session_ended", "This session has ended. Start a new one, or fork this one.")


class Invalid(Problem):
    def __init__(self, code: str, detail: str, **members: Any) -> None:
        super().__init__(422, code, detail, **members)


class InvalidField(Invalid):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(
            "invalid_request", f"{field}: {message}", errors=[{"field": field, "message": message}]
        )


class InvalidToken(Problem):
    def __init__(self, detail: str = "This token has ended, or does not open this session or route.") -> None:
        super().__init__(401, "invalid_token", detail)


class BrokenProfile(Invalid):
    """An error in a profile's file. `file` is relative to the home, so no client learns a server path."""

    def __init__(self, file: str, cause: str, line: int | None = None) -> None:
        place = file if line is None else f"{file}, line {line}"
        super().__init__("broken_profile", f"{place}: {cause}", file=file, line=line)


class ShuttingDown(Problem):
    def __init__(self) -> None:
        super().__init__(503, "shutting_down", "This replica is shutting down.", retry_after=1)


class StoreUnavailable(Problem):
    def __init__(self) -> None:
        super().__init__(
            503, "store_unavailable", "The database could not be read or written. Try again.", retry_after=1
        )


class StartupError(Exception):
    """The service or a command cannot start. The message is for the operator."""

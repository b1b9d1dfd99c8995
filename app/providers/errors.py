"""A provider's failures, sorted by what the service and its client can do about them."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any

from app.errors import Problem
from app.values.base import replace_lone_surrogates


class Failure(StrEnum):
    OVERFLOW = "overflow"
    BAD_REASONING = "bad_reasoning"
    BAD_ATTACHMENT = "bad_attachment"
    BAD_SCHEMA = "bad_schema"
    REJECTED = "rejected"
    AUTH = "auth"
    """The key, the quota, the model's name or the address is wrong: only the operator can help."""
    RATE_LIMITED = "rate_limited"
    OUTAGE = "outage"
    TIMEOUT = "timeout"

    @property
    def lasting(self) -> bool:
        """Whether, once retries have not helped, it is worth going elsewhere."""
        return self in (Failure.OUTAGE, Failure.TIMEOUT)

    @property
    def about_the_request(self) -> bool:
        """Whether other bytes might be accepted."""
        return _ANSWERS[self][0] in (400, 413)


_ANSWERS = {
    Failure.OVERFLOW: (413, "context_overflow"),
    Failure.BAD_REASONING: (400, "provider_rejected"),
    Failure.BAD_ATTACHMENT: (400, "provider_rejected"),
    Failure.BAD_SCHEMA: (400, "provider_rejected"),
    Failure.REJECTED: (400, "provider_rejected"),
    Failure.AUTH: (502, "provider_misconfigured"),
    Failure.RATE_LIMITED: (429, "provider_rate_limited"),
    Failure.OUTAGE: (502, "provider_unavailable"),
    Failure.TIMEOUT: (504, "provider_timeout"),
}


class ProviderError(Problem):
    def __init__(self, failure: Failure, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(*_ANSWERS[failure], detail, retry_after=retry_after)
        self.failure = failure
        self.transient = failure in (Failure.RATE_LIMITED, Failure.OUTAGE, Failure.TIMEOUT)
        """The same bytes may succeed later."""
        self.output_began = False
        self.said = ""
        """The provider's own message, addresses included. It is never shown."""


class ReportedError(Exception):
    """An error inside a reply whose status was 200."""

    def __init__(self, document: Any) -> None:
        self.document = document


_OVERFLOW = re.compile(
    r"(prompt|input) (is )?too long|context[_ ]length[_ ]exceeded|exceed_context_size"
    r"|exceed(s|ed)? (the )?(available |model's |maximum |max )*context|context size has been exceeded"
    r"|maximum (context|model) length|longer than the model's context|context length is only"
    r"|exceeds the maximum number of tokens|request_too_large|too_many_prompt_tokens"
)
_BAD_REASONING = re.compile(
    r"bound to a different conversation|invalid_encrypted_content|encrypted[_ ]content.*(verif|decrypt|pars)"
    r"|signature.*thinking|thinking.*signature|(invalid|corrupted) thought[_ ]signature"
    r"|thinking.*cannot be modified|invalid .?data.? in .?redacted_thinking"
    r"|'(rs|msg|fc)_\w+'.*(not found|required following item)|without its required 'reasoning' item"
)
_BAD_ATTACHMENT = re.compile(r"image|media|\bpdf|document|download|\bfile\b|_file\b|content\[\]")
_CANNOT_READ = re.compile(r"(image|audio) input is not supported|unsupported content\[\]")
"""llama.cpp says this with a 500."""
_NOT_FETCHED = re.compile(
    r"(failed to|cannot|unable to) (download|fetch|load) (the )?(image|content|file|media)"
)
"""Some hosts say this with the status that the attachment's own server gave them, or with a 500."""
_BAD_SCHEMA = re.compile(r"schema|function\.parameters|function_declarations")
_QUOTA = re.compile(r"insufficient_quota|spend_limit|credit[_ ]balance|billing_error|insufficient balance")
# Some hosts say these with a 400, as if the request were at fault.
_BAD_KEY = re.compile(r"(incorrect|invalid)[ _]api[ _]key|api[ _]key[ _](is )?(not valid|invalid|expired)")
_NO_SUCH_MODEL = re.compile(
    r"model[ _]not[ _](found|exist)|not a valid model|(invalid|unknown)[ _]model\b|supported api model names"
    r"|model identifier is invalid|\bmodel \S+ does not exist"
)
_STATUS_WORDS = (
    (429, re.compile(r"rate_limit|slow_down")),
    (401, re.compile(r"authentication|permission|invalid_api_key")),
    (404, re.compile(r"not_found")),
    (504, re.compile(r"timeout")),
    (400, re.compile(r"invalid|policy")),
)
_PRIVATE = re.compile(
    r"\b[a-z][a-z0-9+]*://\S+|\b(sk|org)-[\w*.-]{6,}|\bbearer \S+|\S*\*{3,}\S*"
    r"|\b\d{1,3}(\.\d{1,3}){3}(:\d+)?|\[[0-9a-f]*:[0-9a-f:]+\](:\d+)?|\b[a-z][\w.-]*:\d{2,5}\b",
    re.IGNORECASE,
)
MAX_QUOTE = 300


def refusal(
    status: int | None, document: Any, headers: Mapping[str, str], private: tuple[str, ...]
) -> ProviderError:
    """Classify an error body. `status` is None inside a stream; `private` strings are never quoted."""
    error = _innermost(document)
    message = str(error.get("message") or error.get("detail") or "")
    for secret in filter(None, private):
        message = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "[hidden]", message)
    message = " ".join(replace_lone_surrogates(message[:2000]).split())
    labels = f"{error.get('type')} {error.get('code')} {error.get('details')}"[:500].lower()
    upstream = str(error.get("metadata") or "")[:2000]  # where OpenRouter puts the vendor's own error
    failure, summary = _classify(
        status or _implied_status(error.get("code"), labels), f"{labels} {message} {upstream}".lower()
    )

    quote = _PRIVATE.sub("[hidden]", message)
    if len(quote) > MAX_QUOTE:
        quote = quote[:MAX_QUOTE] + "…"
    detail = summary + (f" (HTTP {status})" if status else "") + (f": {quote}" if quote else ".")
    problem = ProviderError(failure, detail)
    problem.said = f"{message} {error.get('param')} {upstream}"
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        problem.transient = advice == "true"
    if problem.transient or failure in (Failure.RATE_LIMITED, Failure.OUTAGE):
        problem.retry_after = _retry_after(headers)
    return problem


def _innermost(document: Any) -> dict[str, Any]:
    if isinstance(document, list) and document:  # Gemini
        document = document[0]
    if not isinstance(document, dict):
        return {}
    error = document.get("error")
    if isinstance(error, str):
        return {"message": error, **document}
    return error if isinstance(error, dict) else document


def _implied_status(code: object, labels: str) -> int:
    if isinstance(code, int) and 400 <= code < 600:
        return code
    return next((status for status, words in _STATUS_WORDS if words.search(labels)), 500)


def _classify(status: int, words: str) -> tuple[Failure, str]:
    if status == 402 or _QUOTA.search(words):
        return Failure.AUTH, "The provider account is out of credit or over its spending limit"
    if status == 429:
        return Failure.RATE_LIMITED, "The provider is limiting requests"
    if _NOT_FETCHED.search(words):
        return Failure.BAD_ATTACHMENT, "The provider could not fetch an attachment"
    if _CANNOT_READ.search(words):
        return Failure.BAD_ATTACHMENT, "The model cannot read an attachment"
    if status in (401, 403, 407) or _BAD_KEY.search(words):
        return Failure.AUTH, "The provider refused the service's key"
    if status == 413 or _OVERFLOW.search(words):
        return Failure.OVERFLOW, "The conversation is too long for the model"
    if status < 500 and _BAD_REASONING.search(words):
        return Failure.BAD_REASONING, "The provider refused earlier reasoning"
    if status < 400 or status in (404, 405) or _NO_SUCH_MODEL.search(words):
        return Failure.AUTH, "The provider has no such model or route; check `model` and `base_url`"
    if status in (408, 504):
        return Failure.TIMEOUT, "The provider timed out"
    if status == 409 or status >= 500:
        return Failure.OUTAGE, "The provider failed"
    topics = ((Failure.BAD_SCHEMA, _BAD_SCHEMA), (Failure.BAD_ATTACHMENT, _BAD_ATTACHMENT))
    failure = next((topic for topic, pattern in topics if pattern.search(words)), Failure.REJECTED)
    return failure, "The provider rejected the request"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) / per_second
    try:
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None

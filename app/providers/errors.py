"""Sorts a provider's failures by what the service and its client can do about them.

An error is known by its status, by a code or type matched whole, by its `param`, or by the sentence with
which a vendor that gives no code begins it. Any other words decide nothing, since they may quote the request.
"""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import Any

from app.errors import Problem
from app.providers.redaction import MAX_QUOTE, safe_quote
from app.values.base import loads
from app.values.json_access import member


class Failure(StrEnum):
    OVERFLOW = "overflow"
    BAD_REASONING = "bad_reasoning"
    BAD_ATTACHMENT = "bad_attachment"
    BAD_SCHEMA = "bad_schema"
    REJECTED = "rejected"
    BAD_REPLY = "bad_reply"
    """The provider took the request, and refused what its model made of it."""
    AUTH = "auth"
    """The key, the region, the model or the address is wrong: only the operator can help."""
    NO_CREDIT = "no_credit"
    """The account has used up its credit or its quota."""
    RATE_LIMITED = "rate_limited"
    OUTAGE = "outage"
    TIMEOUT = "timeout"

    @property
    def lasting(self) -> bool:
        """Whether another endpoint or provider is worth trying once retries have not helped."""
        return self in (Failure.OUTAGE, Failure.TIMEOUT, Failure.RATE_LIMITED, Failure.NO_CREDIT)

    @property
    def about_the_request(self) -> bool:
        """Whether the provider refused the request's content, so that a changed request might pass."""
        return _ANSWERS[self][0] in (400, 413) and self is not Failure.BAD_REPLY


_ANSWERS = {
    Failure.OVERFLOW: (413, "context_overflow"),
    Failure.BAD_REASONING: (400, "provider_rejected"),
    Failure.BAD_ATTACHMENT: (400, "provider_rejected"),
    Failure.BAD_SCHEMA: (400, "provider_rejected"),
    Failure.REJECTED: (400, "provider_rejected"),
    Failure.BAD_REPLY: (400, "provider_rejected"),
    Failure.AUTH: (502, "provider_misconfigured"),
    Failure.NO_CREDIT: (502, "provider_misconfigured"),
    Failure.RATE_LIMITED: (429, "provider_rate_limited"),
    Failure.OUTAGE: (502, "provider_unavailable"),
    Failure.TIMEOUT: (504, "provider_timeout"),
}


class ProviderError(Problem):
    def __init__(self, failure: Failure, detail: str, *, retry_after: float | None = None) -> None:
        super().__init__(*_ANSWERS[failure], detail, retry_after=retry_after)
        self.failure = failure
        self.transient = failure in (Failure.RATE_LIMITED, Failure.OUTAGE, Failure.TIMEOUT)
        """Whether the same request may succeed later."""
        self.output_began = False
        self.param: tuple[str, ...] = ()
        """The path of the body's field that the provider names, such as `("messages", "3", "content")`."""
        self.ambiguous = False
        """Whether the status blames the provider or key, though some hosts give it for bad content."""
        self.shown_to_be: str | None = None
        """The field of the turn that caused the error, as proved by a probe that passed without it."""

    def detached(self) -> "ProviderError":
        """Return a copy with no traceback, to keep or to raise again.

        An error that a frame of its own traceback holds is a cycle, which keeps the request in memory.
        """
        copy = ProviderError(self.failure, self.detail)
        vars(copy).update(vars(self))
        return copy


class ReportedError(Exception):
    """An error inside a reply whose status was 200."""

    def __init__(self, document: Any) -> None:
        self.document = document


NOT_AT_THE_CLOUD = "model_not_available"
"""The code that an error gets if a cloud does not let this identity use this model in this region."""

_Cause = tuple[Failure, str]
_NO_CREDIT = Failure.NO_CREDIT, "The provider account is out of credit or over its spending limit"
_WRONG_REGION = Failure.AUTH, "The provider's data residency rules refuse this request; check `base_url`"
_BAD_KEY = Failure.AUTH, "The provider refused the service's key"
_NO_MODEL = Failure.AUTH, "The provider has no such model or route; check `model` and `base_url`"
_NOT_THERE = (
    Failure.AUTH,
    "The cloud refuses this model; check `model`, `region` and the service's permissions",
)
_TOO_LONG = Failure.OVERFLOW, "The conversation is too long for the model"
_REASONING = Failure.BAD_REASONING, "The provider refused earlier reasoning"
_ATTACHMENT = Failure.BAD_ATTACHMENT, "The provider refused an attachment"
_SCHEMA = Failure.BAD_SCHEMA, "The provider refused a tool's definition"
_REPLY = Failure.BAD_REPLY, "The provider refused its model's reply"
_REJECTED = Failure.REJECTED, "The provider rejected the request"

_CODES: dict[_Cause, set[str]] = {
    # This comes first, since no other code beside it may send the conversation to another vendor.
    _WRONG_REGION: {"data_residency_mismatch"},
    _NO_CREDIT: {
        *("insufficient_quota", "billing_error", "credit_balance_exhausted", "api_key_spend_limit_exceeded"),
        *(
            "organization_spend_limit_exceeded",
            "project_spend_limit_exceeded",
            "enforced_spend_limit_reached",
        ),
        *("contract_spend_limit_reached", "linked_organization_spend_limit_reached"),
    },
    _BAD_KEY: {"invalid_api_key", "authentication_error", "API_KEY_INVALID"},
    _NO_MODEL: {"model_not_found", "invalid_model"},
    _NOT_THERE: {NOT_AT_THE_CLOUD},
    _TOO_LONG: {
        *("context_length_exceeded", "request_too_large"),
        *("exceed_context_size_error", "too_many_prompt_tokens"),
    },
    _REASONING: {"invalid_encrypted_content"},
    _ATTACHMENT: {
        *("invalid_image", "invalid_image_format", "invalid_base64_image", "invalid_image_url"),
        *("image_too_large", "image_too_small", "image_parse_error", "image_content_policy_violation"),
        *("invalid_image_mode", "image_file_too_large", "unsupported_image_media_type", "empty_image_file"),
        *("failed_to_download_image", "image_file_not_found", "unsupported_file", "media_download_failed"),
    },
    _SCHEMA: {"invalid_function_parameters"},
    _REPLY: {"tool_use_failed", "misalignment_policy_violation"},
}
_SENTENCES: dict[_Cause, tuple[str, ...]] = {
    _NO_CREDIT: (
        r"You have reached your specified (workspace )?API usage limits",  # Anthropic
        r"Your credit balance is too low",
    ),
    _BAD_KEY: (r"Incorrect API key provided", r"API key not valid\.", r"API key expired\."),  # xAI, Gemini
    _NO_MODEL: (
        r"Model Not Exist",  # DeepSeek
        r"The supported API model names are ",
        r"Invalid model: ",  # Mistral
        r"\S+ is not a valid model ID",  # OpenRouter
    ),
    _NOT_THERE: (  # Bedrock
        r"The provided model identifier is invalid",
        r"Invocation of model ID \S+ with on-demand throughput isn.t supported",
        r"Access to Anthropic models is not allowed from unsupported countries",
    ),
    _TOO_LONG: (
        r"prompt is too long",  # Anthropic
        r"input length and `max_tokens` exceed context limit",
        r"Input is too long for requested model",  # Bedrock
        r"This (model|endpoint)'s maximum (context|prompt) length is \d+",  # DeepSeek, OpenRouter, vLLM, xAI
        r"Your input exceeds the context window of this model",  # OpenAI, behind a gateway
        r"The input token count (\(\d+\) )?exceeds the maximum number of tokens",  # Gemini
        r"prompt too long; exceeded max context length",  # Ollama
        r"(the request|request \(\d+ tokens\)) exceeds the available context size",  # llama.cpp
        r"Context size has been exceeded",
        r"'max_tokens' or 'max_completion_tokens' is too large: \d+\. This model's maximum context",  # vLLM
        r"The (decoder )?prompt \((total )?length \d+\) is longer than the maximum model length",
        r"You passed \d+ input tokens and requested \d+ output tokens\. However, the model's context length",
        r"The input \(\d+ tokens\) is longer than the model's context length",  # SGLang
        r"Requested token count exceeds the model's maximum context length",
        r"litellm\.ContextWindowExceededError",
    ),
    _REASONING: (
        r"Invalid `(signature|data)` in `(redacted_)?thinking` block",  # Anthropic
        r"`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified",
        r"Item '\w+' of type '\w+' was provided without its required ",  # OpenAI
        r"Item with id '\w+' not found",
        r"Corrupted thought signature",  # Gemini
    ),
    _ATTACHMENT: (r"image input is not supported", r"unsupported content\[\]\.type"),  # llama.cpp, with a 500
    _SCHEMA: (r"Invalid schema for function '",),  # OpenAI, behind a gateway
}
_STATUSES = {
    429: {"rate_limit_error", "rate_limit_exceeded", "slow_down", "RESOURCE_EXHAUSTED"},
    403: {"permission_error", "PERMISSION_DENIED"},
    404: {"not_found_error", "NOT_FOUND"},
    504: {"timeout_error", "vector_store_timeout", "DEADLINE_EXCEEDED"},
    503: {"overloaded_error", "server_is_overloaded", "UNAVAILABLE"},
    400: {
        *("invalid_request_error", "invalid_request", "invalid_value", "invalid_prompt", "INVALID_ARGUMENT"),
        *("bio_policy", "cyber_policy", "content_policy_violation", "content_filter"),
    },
}
"""The status that a code or type stands for, in an error that comes inside a 200."""
_AMBIGUOUS = (403, 404, 500)
"""The statuses that content can cause too: hosts pass on a linked file's, and some crash on an attachment."""
_ATTACHMENT_FIELDS = {"image", "document", "file", "image_url", "file_url", "file_data"}
_FIELD_FIRST = re.compile(r"([a-z_]+(?:\.\w+)*): ")
"""Matches the field with which Anthropic, which has no `param`, begins its message."""
_FIELD_QUOTED = re.compile(r"(?:Unsupported|Unknown) parameter: '([\w.\[\]]+)'")
"""Matches the field in OpenAI's message, for gateways that drop its `param`."""


def refusal(
    status: int | None, document: Any, headers: Mapping[str, str], private: tuple[str, ...]
) -> ProviderError:
    """Return the error that a body reports, never quoting `private`. `status` is None inside a stream."""
    error = innermost(document)
    original = _upstream(error) or error
    codes, (param, sentence) = _codes(error) | _codes(original), _param_and_sentence(original)
    meant = status or _implied_status(error, codes)
    if meant == 403 and member(error, "metadata", "flagged_input"):  # OpenRouter's moderation
        meant = 400
    known = _known_cause(meant, codes, param, sentence)
    failure, summary = known or _cause_of_status(meant)

    quote = safe_quote(_message(error), private)
    detail = summary + (f" (HTTP {status})" if status else "") + (f": {quote}" if quote else ".")
    problem = ProviderError(failure, detail)
    problem.param, problem.ambiguous = param, known is None and meant in _AMBIGUOUS
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        problem.transient = advice == "true"
    if problem.transient or failure in (Failure.RATE_LIMITED, Failure.OUTAGE):
        problem.retry_after = retry_after(headers)
    return problem


def blames_the_account(status: int, document: Any) -> bool:
    """Whether an error is about the key, its credit or its rate. A client's request can cause a 403.

    Anthropic reports a spent account with a 400, and Gemini and xAI a wrong key.
    """
    error = innermost(document)
    cause = _known_cause(status, _codes(error), *_param_and_sentence(error))
    return status in (401, 402, 429) or (status == 400 and cause in (_NO_CREDIT, _BAD_KEY))


def innermost(document: Any) -> dict[str, Any]:
    """Return the object that describes the error, whichever way a host has wrapped it."""
    if isinstance(document, list) and document:  # Gemini
        document = document[0]
    if not isinstance(document, dict):
        return {}
    error = document.get("error")
    if isinstance(error, str):
        return {"message": error, **document}
    return error if isinstance(error, dict) else document


def _upstream(error: dict[str, Any]) -> dict[str, Any]:
    """Return the vendor's own error, which OpenRouter passes on as JSON or as text."""
    raw = member(error, "metadata", "raw")
    try:
        return innermost(loads(raw) if isinstance(raw, str) else raw)
    except (ValueError, RecursionError):
        return {"message": raw}


def _message(error: dict[str, Any]) -> str:
    return str(error.get("message") or error.get("detail") or "")


def _codes(error: dict[str, Any]) -> set[str]:
    found = [error.get(name) for name in ("type", "code", "status")]
    details = error.get("details")
    for detail in details if isinstance(details, list) else [details]:
        found += (member(detail, name) for name in ("error_code", "code", "reason"))
    return {code for code in found if isinstance(code, str)}


def _param_and_sentence(error: dict[str, Any]) -> tuple[tuple[str, ...], str]:
    """Return the path of the field that an error names, and its message without that name in front."""
    sentence, param = _message(error)[:MAX_QUOTE].strip(), error.get("param")
    if named := _FIELD_FIRST.match(sentence):
        sentence = sentence[named.end() :]
    if not isinstance(param, str):
        named = named or _FIELD_QUOTED.match(sentence)
        param = named[1] if named else ""
    return tuple(re.findall(r"\w+", param[:MAX_QUOTE])), sentence


def _implied_status(error: dict[str, Any], codes: set[str]) -> int:
    for given in (error.get("code"), error.get("status_code")):
        if re.fullmatch(r"[45][0-9][0-9]", str(given)):
            return int(str(given))
    return next((status for status, names in _STATUSES.items() if names & codes), 500)


def _known_cause(status: int, codes: set[str], param: tuple[str, ...], sentence: str) -> _Cause | None:
    said = [cause for cause, names in _CODES.items() if names & codes]
    said += (cause for cause, starts in _SENTENCES.items() if re.match("|".join(starts), sentence))
    if status in (401, 402, 413, 429):  # these leave no doubt, except that a spent account also gets 429
        return next((cause for cause in said if cause in (_NO_CREDIT, _WRONG_REGION)), None)
    if status in (400, 422) and param[:1] == ("tools",):
        said.append(_SCHEMA)
    elif status in (400, 422) and _ATTACHMENT_FIELDS.intersection(param[1:]):
        said.append(_ATTACHMENT)
    return said[0] if said else None


def _cause_of_status(status: int) -> _Cause:
    if status == 402:
        return _NO_CREDIT
    if status == 429:
        return Failure.RATE_LIMITED, "The provider is limiting requests"
    if status in (401, 403, 407):
        return _BAD_KEY
    if status == 413:
        return _TOO_LONG
    if status < 400 or status in (404, 405):
        return _NO_MODEL
    if status in (408, 504):
        return Failure.TIMEOUT, "The provider timed out"
    if status == 409 or (status >= 500 and status != 501):  # 501: it lacks something that the request needs
        return Failure.OUTAGE, "The provider failed"
    return _REJECTED


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds for which a reply's headers ask the caller to wait, if they do."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) / per_second
    try:
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None

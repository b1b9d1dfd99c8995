"""Writes a cloud's errors in Anthropic's shape, without what they say of the operator's account."""

import re
from collections.abc import Iterable

from app.errors import anthropic_type
from app.providers.clouds.calls import Refusal
from app.providers.errors import Failure, ProviderError
from app.providers.redaction import hidden
from app.values.base import dumps

_LONGEST_MESSAGE = 2000
_OF_THE_ACCOUNT = re.compile(
    r"\barn:aws[^\s'\"`]*|\b\d{10,}\b|\bA[KS]IA\w{16}\b|\b[0-9a-f]{64}\b"
    r"|\bprojects?[/=][^\s'\"`]+|\b[Pp]roject(?:[ _]number)?\W{1,3}\d+\b['\"`]?"
    r"|(?<![\w.-])[\w.-]+@[\w.-]+\.gserviceaccount\.com"
)
"""Matches ARNs, accounts, access keys and signatures at AWS, and projects and identities at Google."""


def error_body(refusal: Refusal, private: Iterable[str]) -> bytes:
    """Return the JSON of an error, for a reply's body or for an event of a stream."""
    # After a wrong signature, AWS goes on to quote the signed headers, and one of them is the session token.
    message = hidden(refusal.message.partition("\n\n")[0], private)[:_LONGEST_MESSAGE]
    error = {
        "type": anthropic_type(refusal.status),
        "message": _OF_THE_ACCOUNT.sub("[hidden]", message),
    }
    details = {"details": {"error_code": refusal.code}} if refusal.code else {}
    return dumps({"type": "error", "error": error | details})


def misconfigured(detail: str) -> ProviderError:
    return ProviderError(Failure.AUTH, detail)


def missing_extra(extra: str, library: str) -> ProviderError:
    return misconfigured(
        f'kind = "{extra}" needs {library}. '
        f"In warmprefix's source folder, install it with: pip install '.[{extra}]'"
    )

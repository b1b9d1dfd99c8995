"""Google Vertex AI's rawPredict API. google-auth finds the credentials and renews their token."""

import json
import re
from datetime import UTC
from pathlib import Path
from typing import Any

from app.providers.clouds.calls import Call, Cloud, Identity, Refusal
from app.providers.clouds.refusals import misconfigured, missing_extra
from app.providers.errors import NOT_AT_THE_CLOUD, Failure, ProviderError
from app.providers.exchange import Response
from app.providers.names import base_model, vendor_of
from app.values.base import dumps
from app.values.json_access import as_array, member
from app.values.profile import ProviderConfig

_OLDER_VERSION = "vertex-2023-10-16"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_MODEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9@._-]{0,255}")
_CLAUDE = re.compile(r"claude-[a-z0-9.-]+(?<!-\d{8})(@\w+)?")
"""Matches Vertex's names for Claude. It writes a date after an @, where Anthropic has a hyphen."""
_REGION = re.compile(
    r"global|us|eu|(africa|asia|australia|europe|me|(north|south)america|us)"
    r"-(central|east|west|(north|south)(east|west)?)1?\d"
)
_NOT_AT_THE_CLOUD = ("PERMISSION_DENIED", "NOT_FOUND", "FAILED_PRECONDITION")
"""The last comes with a 400, for a model that the region lacks or that the organisation's policy forbids."""


class Vertex(Cloud):
    name = "Vertex"

    def check_region(self, region: str) -> None:
        if not _REGION.fullmatch(region):
            raise misconfigured(
                f'Google Cloud has no region "{region}". '
                'Set `region` to "global", "us", "eu", or one such as "us-east5".'
            )

    def check_model(self, provider: ProviderConfig, model: str) -> None:
        is_claude = _CLAUDE.fullmatch(model) or vendor_of(base_model(provider, model)) == "anthropic"
        if not (is_claude and _MODEL.fullmatch(model)):
            detail = 'Vertex takes a name such as "claude-sonnet-5-5" or "claude-haiku-4-5@20251001".'
            raise Refusal(404, detail, NOT_AT_THE_CLOUD)

    def identity(self) -> Identity:
        try:
            import google.auth
            from google.auth import exceptions as faults
            from google.auth.transport.requests import Request
        except ImportError:
            raise missing_extra("vertex", "google-auth") from None

        file = self._environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        try:
            if (credentials := self._credentials) is None:
                found = (
                    google.auth.load_credentials_from_dict(_json_in(file), _SCOPES)  # type: ignore[no-untyped-call]
                    if file
                    else google.auth.default(_SCOPES)
                )
                credentials = found[0]
            if not credentials.valid:
                self._credentials = None  # if this fails, the file may have been replaced by the next call
                credentials.refresh(Request())
        except faults.DefaultCredentialsError:
            raise misconfigured(
                "GOOGLE_APPLICATION_CREDENTIALS does not name a readable file of Google credentials."
                if file
                else "The service has no Google credentials. Give it a service account, set "
                "GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`."
            ) from None
        except Exception as error:
            causes = (error, error.__cause__)
            if getattr(error, "retryable", False) or any(
                isinstance(e, faults.TransportError) for e in causes
            ):
                raise ProviderError(
                    Failure.OUTAGE, "The source of the Google token is unreachable."
                ) from None
            # Only the name is shown, since the text may quote an identity, a path or a program's output.
            raise misconfigured(
                f"The service's Google credentials cannot be used ({type(error).__name__}). Run "
                "`gcloud auth application-default print-access-token` in its environment to see why."
            ) from None
        self._credentials = credentials
        expires = credentials.expiry.replace(tzinfo=UTC).timestamp() if credentials.expiry else 0
        return Identity(credentials.token, expires=expires)

    def request(self, provider: ProviderConfig, call: Call) -> tuple[str, dict[bytes, bytes], bytes]:
        members: dict[str, Any] = {k: v for k, v in call.members.items() if k != "model" or call.counts}
        members.setdefault("anthropic_version", call.version(_OLDER_VERSION))
        headers = {name: value for name, value in call.headers.items() if name != b"anthropic-version"}
        method = "streamRawPredict" if call.streamed and not call.counts else "rawPredict"
        path = f"/publishers/anthropic/models/{'count-tokens' if call.counts else call.model}:{method}"
        return path, headers, dumps(members)

    def refusal(self, response: Response, error: dict[str, object]) -> Refusal:
        message = str(error.get("message") or "")
        if any(member(detail, "reason") == "BILLING_DISABLED" for detail in as_array(error.get("details"))):
            return Refusal(402, message)
        code = NOT_AT_THE_CLOUD if error.get("status") in _NOT_AT_THE_CLOUD else ""
        return Refusal(response.status, message, code)


def _json_in(file: str) -> object:
    """Return a file's JSON, in any encoding of Unicode, or None if it cannot be read."""
    try:
        return json.loads(Path(file).read_bytes())
    except (OSError, ValueError):
        return None

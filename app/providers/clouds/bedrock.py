"""Amazon Bedrock's InvokeModel API. botocore finds the credentials and signs."""

import re
from functools import cached_property
from typing import Any
from urllib.parse import quote

from app.providers.clouds.calls import Call, Cloud, Identity, Refusal
from app.providers.clouds.frames import Frames
from app.providers.clouds.refusals import error_body, misconfigured, missing_extra
from app.providers.errors import NOT_AT_THE_CLOUD, Failure, ProviderError
from app.providers.exchange import Outgoing, Response
from app.providers.names import base_model, bedrock_id, vendor_of, vendors_name
from app.values.base import dumps, parse_json
from app.values.json_access import as_array, member
from app.values.profile import ProviderConfig

_OLDER_VERSION = "bedrock-2023-05-31"
_ONLY_OLDER_VERSION = re.compile(r"claude-(3|[a-z]+-4(-[0-6]\b|-\d{8}|$))")
"""Matches the models before Claude 4.7."""
_MODEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9:._/-]{0,2047}")
_PASSED_ON = "The model returned the following errors: "
_BAD_API_KEY = re.compile(r"Bearer Token has expired|Authentication failed|Invalid API Key", re.IGNORECASE)
"""Matches how Bedrock begins to refuse an API key, for which it has no exception but AccessDenied."""
_STATUSES = {
    **dict.fromkeys(("unrecognizedclient", "invalidsignature", "incompletesignature", "expiredtoken"), 401),
    **dict.fromkeys(("throttling", "servicequotaexceeded", "modelnotready"), 429),
    **dict.fromkeys(("internalserver", "modelerror", "modelstreamerror"), 500),
    "validation": 400,
    "accessdenied": 403,
    "resourcenotfound": 404,
    "modeltimeout": 504,
    "serviceunavailable": 529,
}
"""The status that Anthropic would give for each exception. A spent quota, for one, comes with a 400."""


class Bedrock(Cloud):
    name = "Bedrock"

    def check_region(self, region: str) -> None:
        if region not in self._regions:
            raise misconfigured(
                f'AWS has no region "{region}". Set `region` to one such as "us-east-1", '
                "or upgrade botocore if the region is new."
            )

    @cached_property
    def _regions(self) -> set[str]:
        try:
            import botocore.auth
            import botocore.eventstream
            import botocore.loaders
        except ImportError:
            raise missing_extra("bedrock", "botocore") from None
        partitions = botocore.loaders.Loader().load_data("partitions")["partitions"]
        # A name such as "aws-global" stands for the services that have no region, and Bedrock is not one.
        return {name for one in partitions for name in one["regions"] if not name.endswith("-global")}

    def check_model(self, provider: ProviderConfig, model: str) -> None:
        # Any other name could reach another vendor's model, or one of the account's own endpoints.
        is_claude = vendor_of(base_model(provider, model) or bedrock_id(model) or "") == "anthropic"
        if not (is_claude and _MODEL.fullmatch(model)):
            detail = (
                'Bedrock takes an id of Claude, such as "us.anthropic.claude-sonnet-5-5". '
                "For any other id or ARN, say in the profile's `base_models` which Claude model it is."
            )
            raise Refusal(404, detail, NOT_AT_THE_CLOUD)

    def identity(self) -> Identity:
        import botocore.exceptions as faults
        import botocore.session
        from botocore.credentials import EnvProvider

        try:
            credentials = self._credentials = (
                self._credentials
                or EnvProvider(self._environ).load()
                or botocore.session.Session().get_credentials()
            )
            keys = credentials and credentials.get_frozen_credentials()
        except (faults.ConnectionError, faults.HTTPClientError):
            raise ProviderError(Failure.OUTAGE, "The source of the AWS credentials is unreachable.") from None
        except Exception as error:
            # Only the name is shown, since the text may quote a role, a path or a program's output.
            cause = member(getattr(error, "response", None), "Error", "Code") or type(error).__name__
            raise misconfigured(
                f"The service's AWS credentials cannot be used ({cause}). "
                "Run `aws sts get-caller-identity` in its environment to see why."
            ) from None
        if not keys:
            raise misconfigured(
                "The service has no AWS credentials. Give it a role, or set AWS_BEARER_TOKEN_BEDROCK, "
                "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        # A variable that was filled from a file often ends in a newline.
        return Identity((keys.token or "").strip(), keys.access_key.strip(), keys.secret_key.strip())

    def request(self, provider: ProviderConfig, call: Call) -> tuple[str, dict[bytes, bytes], bytes]:
        members: dict[str, Any] = {k: v for k, v in call.members.items() if k not in ("model", "stream")}
        headers = dict(call.headers)
        is_older = _ONLY_OLDER_VERSION.match(vendors_name(base_model(provider, call.model) or call.model))
        members.setdefault("anthropic_version", _OLDER_VERSION if is_older else call.version(_OLDER_VERSION))
        headers.pop(b"anthropic-version", None)
        if named := headers.pop(b"anthropic-beta", b"").decode(errors="replace"):
            betas = [
                *map(str, as_array(_value(members, "anthropic_beta"))),
                *map(str.strip, named.split(",")),
            ]
            members["anthropic_beta"] = list(dict.fromkeys(filter(None, betas)))
        if (user := headers.pop(b"anthropic-user-profile-id", None)) and not call.counts:
            members.setdefault("user_profile_id", user.decode(errors="replace"))

        path = f"/model/{quote(call.model, safe=':')}"
        if not call.counts:
            return (
                path + ("/invoke-with-response-stream" if call.streamed else "/invoke"),
                headers,
                dumps(members),
            )
        # Bedrock counts only a request that it could run, so that needs a limit above its thinking budget.
        budget = member(_value(members, "thinking"), "budget_tokens")
        counted = {"max_tokens": max(budget + 1, 1024) if isinstance(budget, int) else 1024} | members
        return f"{path}/count-tokens", headers, dumps({"input": {"invokeModel": {"body": dumps(counted)}}})

    def authorise(self, request: Outgoing, url: str, region: str, identity: Identity) -> dict[bytes, bytes]:
        if not identity.access_key:
            return super().authorise(request, url, region, identity)
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        headers = {name.decode(): value.decode() for name, value in request.headers.items()}
        headers["content-length"] = str(len(request.body))
        signed = AWSRequest(request.method, url, headers, request.body)
        keys = Credentials(identity.access_key, identity.secret_key, identity.token or None)
        SigV4Auth(keys, "bedrock", region).add_auth(signed)
        return {name.lower().encode(): value.encode() for name, value in signed.headers.items()}

    async def response(self, response: Response, private: tuple[str, ...], *, counts: bool) -> Response:
        if counts:
            tokens = member(await response.document(), "inputTokens")
            if not isinstance(tokens, int):
                raise ProviderError(Failure.OUTAGE, "Bedrock's reply holds no count of tokens.")
            return response.with_json(dumps({"input_tokens": tokens}))
        if (response.header(b"content-type") or b"").startswith(b"application/vnd.amazon.eventstream"):
            frames = Frames(
                response.read, lambda name, error: error_body(_refusal(name, error, 500), private)
            )
            return response.with_body(b"text/event-stream", frames.read)
        return response

    def refusal(self, response: Response, error: dict[str, object]) -> Refusal:
        named = (response.header(b"x-amzn-errortype") or b"").decode(errors="replace") or error.get("__type")
        return _refusal(str(named or "").partition(":")[0].rpartition("#")[2], error, response.status)


def _refusal(exception: str, error: dict[str, object], status: int) -> Refusal:
    """Interpret an exception. `status` stands where its name is unknown."""
    name, original = exception.lower().removesuffix("exception"), error.get("originalStatusCode")
    status = original if isinstance(original, int) and 400 <= original < 600 else _STATUSES.get(name, status)
    message = error.get("originalMessage") or error.get("message") or error.get("Message") or exception
    if name == "accessdenied" and _BAD_API_KEY.match(str(message)):
        return Refusal(401, str(message))
    code = NOT_AT_THE_CLOUD if name in ("accessdenied", "resourcenotfound") else ""
    return Refusal(status, str(message).removeprefix(_PASSED_ON), code)


def _value(members: dict[str, Any], name: str) -> object:
    return parse_json(bytes(members.get(name, b"null")), forgiving=True)[0]

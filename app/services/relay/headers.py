"""Which headers pass through the relay, and what a request's headers say about it."""

from collections.abc import Iterable

from app.values.base import loads
from app.values.profile import ProviderConfig

Headers = dict[bytes, bytes]
"""By name in lower case."""

CREDENTIALS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")

_OF_THE_CONNECTION = frozenset(
    b"connection content-length keep-alive proxy-authenticate proxy-authorization proxy-connection te "
    b"trailer transfer-encoding upgrade".split()
)
_NOT_SENT = _OF_THE_CONNECTION | frozenset(b"cookie expect forwarded host origin referer x-real-ip".split())
_OF_THE_ACCOUNT = frozenset(
    (
        *CREDENTIALS,
        b"openai-organization",
        b"openai-project",
        b"anthropic-workspace-id",
        b"anthropic-user-profile-id",
    )
)
_OF_THE_BYTES = (b"content-encoding", b"content-digest", b"content-md5", b"repr-digest")
# A client that followed `location` would take its key for this service elsewhere.
_NOT_RETURNED = _OF_THE_CONNECTION | frozenset(
    b"alt-svc date location server set-cookie strict-transport-security".split()
)

_SOLE_NAMES = (b"x-claude-code-session-id", b"thread-id")
"""Claude Code and Codex give these to one conversation only. Another client may reuse its name."""
_NAMES = (
    *_SOLE_NAMES,
    b"x-session-id",
    b"x-session-affinity",
    b"x-opencode-session",
    b"session-id",
    b"session_id",
)
"""The first that is present names the conversation. Codex's subagents share `session-id`."""
_SUBAGENT = b"x-claude-code-agent-id"
MAX_CLIENT_LENGTH = 64


def for_provider(headers: Headers, provider: ProviderConfig, *, own_account: bool) -> Headers:
    """`own_account`: the client pays with its own key. The profile's headers fill in what it left out."""
    dropped = _NOT_SENT if own_account else _NOT_SENT | _OF_THE_ACCOUNT
    passed = {
        name: value
        for name, value in headers.items()
        if name not in dropped and not name.startswith((b"x-warmprefix-", b"x-forwarded-"))
    }
    defaults = {name.lower().encode(): value.encode() for name, value in provider.headers.items()}
    return defaults | passed | {b"accept-encoding": b"identity"}


def for_client(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [
        (name, value)
        for name, value in ((name.lower(), value) for name, value in headers)
        if name not in _NOT_RETURNED and not name.startswith((b"access-control-", b"x-warmprefix-"))
    ]


def conversation_name(headers: Headers) -> bytes:
    """Empty if the client gives none."""
    name = next(filter(None, map(headers.get, _NAMES)), b"")
    return name and b"%b\n%b" % (name, headers.get(_SUBAGENT, b""))


def has_sole_name(headers: Headers) -> bool:
    return any(map(headers.get, _SOLE_NAMES))


def for_another_body(headers: Headers) -> Headers:
    """Without those that describe the bytes which the client wrote."""
    return {name: value for name, value in headers.items() if name not in _OF_THE_BYTES}


def client_name(headers: Headers) -> str:
    """The User-Agent up to its first comment, such as `claude-cli/2.1.358`."""
    name = headers.get(b"user-agent", b"").partition(b" (")[0][:MAX_CLIENT_LENGTH].decode(errors="replace")
    return "".join(filter(str.isprintable, name)) or "unknown"


def asks_for_compaction(headers: Headers) -> bool:
    """Codex labels the request that has its history summarised, and so does Claude Code if it is told to."""
    if headers.get(b"x-claude-code-request-class") == b"compaction":
        return True
    label = headers.get(b"x-codex-turn-metadata", b"")
    if b"compaction" not in label:
        return False
    try:
        return bool(loads(label)["request_kind"] == "compaction")
    except (ValueError, LookupError, TypeError, RecursionError):
        return False

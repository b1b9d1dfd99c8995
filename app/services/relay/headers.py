"""Decides which headers pass through the relay, and reads what a request's headers say about it."""

from collections.abc import Iterable

from app.providers import Host, host_for
from app.values.base import loads
from app.values.profile import ProviderConfig

Headers = dict[bytes, bytes]
"""A request's headers, by their names in lower case."""

CREDENTIALS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")

_CONNECTION_HEADERS = frozenset(
    b"connection content-length keep-alive proxy-authenticate proxy-authorization proxy-connection te "
    b"trailer transfer-encoding upgrade".split()
)
_NOT_SENT = _CONNECTION_HEADERS | frozenset(b"cookie expect forwarded host origin referer x-real-ip".split())
_ACCOUNT_HEADERS = frozenset(
    (
        *CREDENTIALS,
        b"openai-organization",
        b"openai-project",
        b"anthropic-workspace-id",
        b"anthropic-user-profile-id",
    )
)
_BODY_HEADERS = (b"content-encoding", b"content-digest", b"content-md5", b"repr-digest")
# A client that followed `location` would take its key for this service elsewhere.
_NOT_RETURNED = _CONNECTION_HEADERS | frozenset(
    b"alt-svc date location server set-cookie strict-transport-security".split()
)

_UNIQUE_NAMES = (b"x-claude-code-session-id", b"thread-id")
"""Claude Code and Codex give these to one conversation only. Another client may reuse its name."""
_NAMES = (
    *_UNIQUE_NAMES,
    b"x-session-id",
    b"x-session-affinity",
    b"x-opencode-session",
    b"session-id",
    b"session_id",
)
"""The first that is present names the conversation. Codex's subagents share `session-id`."""
_SUBAGENT = b"x-claude-code-agent-id"
_OF_SUBAGENTS = (_SUBAGENT, b"x-parent-session-id", b"x-openai-subagent")
"""Only the subagents of Claude Code, opencode and Codex send these."""
_CLASS = b"x-claude-code-request-class"
MAX_CLIENT_LENGTH = 64

_FOR_A_CLOUD = (
    *(b"accept", b"anthropic-", b"content-type", b"content-encoding", b"user-agent", b"traceparent"),
    *(b"x-claude-code-", b"x-client-request-id", b"x-stainless-", b"authorization", b"x-api-key"),
    *_NAMES,
    *_OF_SUBAGENTS,
)
"""How a header must begin to reach a cloud, whose own headers choose the payer, tier and guardrail."""
_BETA = b"anthropic-beta"


def for_provider(headers: Headers, provider: ProviderConfig, *, own_account: bool) -> Headers:
    """Return the headers to send. The profile's headers fill in what the client left out.

    `own_account` says that the client pays with its own key.
    """
    dropped = _NOT_SENT if own_account else _NOT_SENT | _ACCOUNT_HEADERS
    passed = {
        name: value
        for name, value in headers.items()
        if name not in dropped and not name.startswith((b"x-warmprefix-", b"x-forwarded-"))
    }
    defaults = {name.lower().encode(): value.encode() for name, value in provider.headers.items()}
    if (host := host_for(provider.kind)).cloud:
        passed = _for_a_cloud(passed, host, defaults.get(_BETA, b""))
    return defaults | passed | {b"accept-encoding": b"identity"}


def _for_a_cloud(headers: Headers, host: Host, profiles_betas: bytes) -> Headers:
    """Return the headers that a cloud may get, with the profile's betas and those that it takes."""
    kept = {name: value for name, value in headers.items() if name.startswith(_FOR_A_CLOUD)}
    taken = filter(None, map(host.betas.get, _betas(kept.pop(_BETA, b""))))
    betas = dict.fromkeys([*taken, *_betas(profiles_betas)])
    return kept | ({_BETA: ",".join(betas).encode()} if betas else {})


def _betas(header: bytes) -> list[str]:
    return header.decode(errors="replace").replace(",", " ").split()


def for_client(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """Return those of the provider's headers that the client gets."""
    return [
        (name, value)
        for name, value in ((name.lower(), value) for name, value in headers)
        if name not in _NOT_RETURNED and not name.startswith((b"access-control-", b"x-warmprefix-"))
    ]


def conversation_name(headers: Headers) -> bytes:
    """Return the client's name for the conversation, which is empty if it gives none."""
    name = next(filter(None, map(headers.get, _NAMES)), b"")
    return name and b"%b\n%b" % (name, headers.get(_SUBAGENT, b""))


def has_unique_name(headers: Headers) -> bool:
    """Whether that name is of a kind that the client never uses twice."""
    return any(map(headers.get, _UNIQUE_NAMES))


def for_another_body(headers: Headers) -> Headers:
    """Return the headers without those that describe the bytes which the client wrote."""
    return {name: value for name, value in headers.items() if name not in _BODY_HEADERS}


def client_name(headers: Headers) -> str:
    """Return the User-Agent up to its first comment, such as `claude-cli/2.1.358`."""
    name = headers.get(b"user-agent", b"").partition(b" (")[0][:MAX_CLIENT_LENGTH].decode(errors="replace")
    return "".join(filter(str.isprintable, name)) or "unknown"


def is_subagent(headers: Headers) -> bool:
    """Whether the request is a subagent's, whose conversation ends with a reply that calls no tool."""
    return any(map(headers.get, _OF_SUBAGENTS)) or headers.get(_CLASS) in (b"subagent", b"workflow")


def is_auxiliary(headers: Headers) -> bool:
    """Whether Claude Code has labelled the request as no step of its conversation, as it does a title's."""
    return headers.get(_CLASS) == b"auxiliary"


def follows_compaction(headers: Headers) -> bool:
    """Whether Claude Code has labelled the request as the first with a compacted history."""
    return bool(headers.get(b"x-claude-code-context-compacted"))


def asks_for_compaction(headers: Headers) -> bool:
    """Whether Codex or Claude Code has labelled the request as the one that summarises its history."""
    if headers.get(_CLASS) == b"compaction" or headers.get(b"x-claude-code-compaction"):
        return True
    label = headers.get(b"x-codex-turn-metadata", b"")
    if b"compaction" not in label:
        return False
    try:
        return bool(loads(label)["request_kind"] == "compaction")
    except (ValueError, LookupError, TypeError, RecursionError):
        return False

"""The betas that each cloud is reported to take, by the name that a client uses and with the cloud's own.

A cloud refuses a whole request for one beta that it does not know, and Claude Code asks for several.
"""


def _unchanged(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_BOTH = _unchanged(
    "claude-code-20250219",
    "compact-2026-01-12",
    "computer-use-2025-01-24",
    "computer-use-2025-11-24",
    "context-1m-2025-08-07",
    "context-management-2025-06-27",
    "dangerous-tool-use-2026-09-03",
    "interleaved-thinking-2025-05-14",
    "thinking-binding-controls-2026-08-01",
    "thinking-display-updates-2026-08-18",
    "token-counting-2024-11-01",
    "tool-search-tool-2025-10-19",
) | {"advanced-tool-use-2025-11-20": "tool-search-tool-2025-10-19"}

BEDROCK = {
    **_BOTH,
    **_unchanged("effort-2025-11-24", "fine-grained-tool-streaming-2025-05-14"),
    **_unchanged("mid-conversation-output-config-2026-07-01", "mid-conversation-tool-changes-2026-07-01"),
    "per-turn-control-2026-07-01": "mid-conversation-output-config-2026-07-01",
}
VERTEX = _BOTH | _unchanged(
    "compact-2026-09-04", "inline-tools-2026-09-15", "per-turn-control-2026-07-01", "web-search-2025-03-05"
)

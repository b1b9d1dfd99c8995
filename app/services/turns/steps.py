"""The services that a turn goes through."""

from dataclasses import dataclass

from app.services.conversation.conversations import Conversations
from app.services.conversation.hooks import Hooks
from app.services.model_calls.caller import ModelCaller
from app.services.model_calls.targets import Targets
from app.services.prefix.boundary import Boundaries
from app.services.prefix.builder import Prefixes
from app.services.prefix.fallback import Fallbacks
from app.services.profiles.service import Profiles
from app.services.runtime.metrics import Metrics
from app.services.tools.toolsets import Toolsets
from app.services.turns.commits import Commits
from app.services.turns.records import TurnRecords
from app.values.base import Clock


@dataclass(frozen=True)
class Steps:
    conversations: Conversations
    boundaries: Boundaries
    fallbacks: Fallbacks
    caller: ModelCaller
    commits: Commits
    records: TurnRecords
    toolsets: Toolsets
    targets: Targets
    profiles: Profiles
    hooks: Hooks
    metrics: Metrics
    clock: Clock
    prefixes: Prefixes

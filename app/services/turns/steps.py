"""The services that a turn goes through, built and joined together."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from app.providers import Transport
from app.services.conversation.conversations import Conversations
from app.services.conversation.hooks import Hooks
from app.services.model_calls.authorise import Authoriser
from app.services.model_calls.caller import ModelCaller
from app.services.model_calls.ledger import Ledger
from app.services.model_calls.reservations import Reservations
from app.services.model_calls.targets import Targets
from app.services.prefix.boundary import Boundaries
from app.services.prefix.builder import Prefixes
from app.services.prefix.compaction import Compactor
from app.services.prefix.fallback import Fallbacks
from app.services.profiles.service import Profiles
from app.services.runtime.in_flight import paced
from app.services.runtime.leases import Leases
from app.services.runtime.metrics import Metrics
from app.services.runtime.rates import Rates
from app.services.runtime.traces import Traces
from app.services.tools.mcp.pool import McpPool
from app.services.tools.toolsets import Toolsets
from app.services.turns.commits import Commits
from app.services.turns.records import TurnRecords
from app.settings import Settings
from app.store.database import Database
from app.values.base import Clock


@dataclass(repr=False)  # the settings and the environment hold keys
class Steps:
    settings: Settings
    environ: Mapping[str, str]
    clock: Clock
    transport: Transport
    traces: Traces = field(default_factory=Traces)

    def __post_init__(self) -> None:
        settings, clock, traces = self.settings, self.clock, self.traces
        self.metrics = metrics = Metrics()
        self.database = database = Database(settings, metrics.store_errors.inc, paced)
        self.hooks = hooks = Hooks()
        self.toolsets = toolsets = Toolsets(McpPool(self.environ, settings.home, clock), traces)
        self.profiles = profiles = Profiles(settings.home, database, metrics, clock, toolsets.named)
        self.targets = targets = Targets(self.environ, settings.model)
        self.leases = Leases(database, settings, metrics)
        self.rates = Rates(metrics, clock)
        self.conversations = conversations = Conversations(
            database, profiles, metrics, settings.warm_cache_bytes
        )
        reservations = Reservations(database, metrics, settings.lease_seconds)
        self.ledger = ledger = Ledger(database, metrics, reservations)
        self.authoriser = authoriser = Authoriser(targets, reservations, self.rates, database)
        self.caller = caller = ModelCaller(
            database, authoriser, self.transport, targets, ledger, metrics, traces, clock
        )
        self.prefixes = prefixes = Prefixes(targets, hooks)
        self.compactor = compactor = Compactor(caller, clock)
        self.boundaries = Boundaries(
            database, profiles, conversations, targets, prefixes, toolsets, compactor, hooks, metrics, clock
        )
        self.fallbacks = Fallbacks(conversations, targets, prefixes, self.boundaries, caller, metrics)
        self.commits = Commits(database, conversations, ledger, hooks)
        self.turn_records = TurnRecords(database)

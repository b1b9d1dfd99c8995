"""The services that every turn needs, built and joined together."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from app.providers import Transport
from app.services.conversation.conversations import Conversations
from app.services.conversation.hooks import Hooks
from app.services.model_calls.authorise import Authoriser
from app.services.model_calls.caller import ModelCaller
from app.services.model_calls.ledger import Ledger
from app.services.model_calls.targets import Targets
from app.services.prefix.boundary import Boundaries
from app.services.prefix.builder import Prefixes
from app.services.prefix.compaction import Compactor
from app.services.prefix.fallback import Fallbacks
from app.services.profiles.service import Profiles
from app.services.runtime.in_flight import InFlight, paced
from app.services.runtime.jobs import Jobs
from app.services.runtime.leases import Leases
from app.services.runtime.metrics import Metrics
from app.services.runtime.traces import Traces
from app.services.sessions.branches import Branches
from app.services.sessions.edits import SessionEdits
from app.services.sessions.maintenance import SessionMaintenance
from app.services.sessions.service import Sessions
from app.services.tools.mcp.pool import McpPool
from app.services.tools.mcp.roster import McpRoster
from app.services.tools.toolsets import Toolsets
from app.services.turns.commits import Commits
from app.services.turns.keys import ConversationKeys
from app.services.turns.records import TurnRecords
from app.services.turns.regeneration import Regeneration
from app.services.turns.service import Turns
from app.services.turns.steps import Steps
from app.settings import Settings
from app.store.database import Database
from app.values.base import Clock


class Core:
    """A feature takes this, and plugs itself into `hooks`, `toolsets`, `jobs` or `background`."""

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        clock: Clock,
        transport: Transport,
        traces: Traces | None = None,
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.transport = transport
        self.traces = traces = traces or Traces()
        self.metrics = metrics = Metrics()
        self.database = database = Database(settings, metrics.store_errors.inc, paced)
        self.in_flight = InFlight(settings)
        self.hooks = hooks = Hooks()
        self.toolsets = toolsets = Toolsets(McpPool(environ, settings.home, clock), traces)
        self.jobs = Jobs(database, settings.lease_seconds, clock)

        self.profiles = profiles = Profiles(settings.home, database, metrics, clock, toolsets.named)
        self.targets = targets = Targets(environ, settings.model)
        self.leases = leases = Leases(database, settings, metrics)
        self.conversations = conversations = Conversations(
            database, profiles, metrics, settings.warm_cache_bytes
        )
        self.ledger = ledger = Ledger(database, metrics)
        self.authoriser = authoriser = Authoriser(database, targets, clock)
        self.caller = caller = ModelCaller(
            database, authoriser, transport, targets, ledger, metrics, traces, clock
        )
        self.prefixes = prefixes = Prefixes(targets, hooks)
        self.compactor = compactor = Compactor(caller, clock)
        self.boundaries = boundaries = Boundaries(
            database,
            profiles,
            conversations,
            targets,
            prefixes,
            toolsets,
            compactor,
            hooks,
            metrics,
            clock,
        )
        self.fallbacks = Fallbacks(conversations, targets, prefixes, caller, metrics, clock)
        self.turn_records = TurnRecords(database)
        steps = Steps(
            conversations,
            boundaries,
            self.fallbacks,
            caller,
            Commits(database, conversations, ledger, hooks),
            self.turn_records,
            toolsets,
            targets,
            profiles,
            hooks,
            metrics,
            clock,
            prefixes,
        )
        self.turns = Turns(database, leases, steps, settings, traces)
        self.sessions = Sessions(database, profiles, targets, leases, conversations, hooks, self.jobs, clock)
        self.keys = ConversationKeys(database, profiles, leases, self.sessions, self.turns, clock)
        self.branches = Branches(database, leases, conversations, clock, hooks)
        self.regeneration = Regeneration(database, self.branches, self.turns)
        self.edits = SessionEdits(database, leases, conversations, targets, clock)
        self.maintenance = SessionMaintenance(profiles, leases, conversations, boundaries, toolsets)
        self.mcp_roster = McpRoster(database, profiles, toolsets)

        self.background: list[Callable[[], Coroutine[Any, Any, None]]] = [
            leases.heartbeat,
            self.jobs.poll,
            self.mcp_roster.follow,
        ]
        """Each runs as a task for as long as the service does."""

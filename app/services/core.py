"""The services that features build on: a turn's steps, and what admits turns and manages sessions."""

from collections.abc import Callable, Coroutine
from typing import Any

from app.services.jwts.service import Jwts
from app.services.runtime.in_flight import InFlight
from app.services.runtime.jobs import Jobs
from app.services.sessions.branches import Branches
from app.services.sessions.edits import SessionEdits
from app.services.sessions.filling import Filling
from app.services.sessions.maintenance import SessionMaintenance
from app.services.sessions.service import Sessions
from app.services.tools.mcp.roster import McpRoster
from app.services.turns.keys import ConversationKeys
from app.services.turns.regeneration import Regeneration
from app.services.turns.service import Turns
from app.services.turns.steps import Steps


class Core(Steps):
    """A feature takes this, and plugs itself into `hooks`, `toolsets`, `jobs` or `background`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        database, profiles, targets, leases = self.database, self.profiles, self.targets, self.leases
        conversations, toolsets, hooks, clock = self.conversations, self.toolsets, self.hooks, self.clock
        self.in_flight = InFlight(self.settings)
        self.jobs = Jobs(database, self.settings.lease_seconds, clock)
        self.turns = Turns(self)
        filling = Filling(database, self.jobs, clock)
        self.sessions = Sessions(
            database, profiles, targets, leases, conversations, hooks, filling, self.rates, clock
        )
        self.keys = ConversationKeys(database, profiles, leases, self.sessions, self.turns, clock)
        self.branches = Branches(database, leases, conversations, clock, hooks)
        self.regeneration = Regeneration(database, self.branches, self.turns)
        self.edits = SessionEdits(database, leases, conversations, targets, clock)
        self.maintenance = SessionMaintenance(profiles, leases, conversations, self.boundaries, toolsets)
        self.mcp_roster = McpRoster(database, profiles, toolsets)
        self.jwts = Jwts(profiles, self.environ, clock)

        self.background: list[Callable[[], Coroutine[Any, Any, None]]] = [
            leases.heartbeat,
            self.ledger.keep_up,
            self.jobs.poll,
            self.mcp_roster.follow,
            self.jwts.keep_fresh,
        ]
        """Each runs as a task for as long as the service does."""

"""What a client can ask of a session between turns: compact it, reload its tools, show its prompt."""

import asyncio
from dataclasses import dataclass

from app.services.conversation.conversations import Conversation, Conversations
from app.services.prefix import compaction
from app.services.prefix.boundary import Boundaries
from app.services.prefix.setup_changes import SetupChange
from app.services.profiles.epochs import Pending
from app.services.profiles.service import Profiles
from app.services.runtime.leases import Leases
from app.services.tools import pin
from app.services.tools.toolsets import Toolsets, check_offered, enabled
from app.values.base import Value
from app.values.sessions import Caller

_RELOAD_SECONDS = 10


class Compacted(Value):
    compacted: bool
    compactions: int
    tokens_before: int
    tokens_after: int
    detail: str | None = None


class PromptView(Value):
    conversation: Conversation
    pending: Pending | None
    pending_tools: pin.ToolChanges


@dataclass
class SessionMaintenance:
    profiles: Profiles
    leases: Leases
    conversations: Conversations
    boundaries: Boundaries
    toolsets: Toolsets

    async def compact(self, caller: Caller, session_id: str) -> Compacted:
        async with self.leases.hold(session_id, caller.tenant) as (lease, snapshot):
            before = after = await self.conversations.load_open(snapshot)
            detail = None
            try:
                if before.prefix is None or compaction.just_compacted(before):
                    raise compaction.NothingToCompact("no turn has added to it")
                after = await self.boundaries.compact(lease, before)
            except compaction.NothingToCompact as nothing:
                detail = nothing.detail
        old, new = (compaction.prompt_tokens(side) if side.prefix else 0 for side in (before, after))
        return Compacted(after is not before, after.state.compactions, old, new, detail)

    async def reload_tools(
        self, caller: Caller, session_id: str, setup_change: SetupChange
    ) -> pin.ToolChanges:
        async with self.leases.hold(session_id, caller.tenant) as (lease, snapshot):
            profile = snapshot.session.profile
            before = await self.conversations.load_open(
                snapshot.replace(head=await self.profiles.head(profile))
            )
            config = before.current_version.config
            check_offered(config, setup_change.toolsets)
            wanted = (
                before
                if setup_change.toolsets is None
                else before.replace(setup=before.setup.replace(toolsets=setup_change.toolsets))
            )
            await asyncio.gather(
                *(
                    self.toolsets.pool.rediscover(profile, name, config.mcp[name], _RELOAD_SECONDS)
                    for name in enabled(wanted)
                    if name in config.mcp
                )
            )
            after = await self.boundaries.reload_tools(lease, before, setup_change)
        return pin.changes(before.tools, after.tools)

    async def prompt(self, caller: Caller, session_id: str) -> PromptView:
        conversation = await self.conversations.peek(session_id, caller.tenant)
        if conversation.prefix is None:
            return PromptView(conversation, None, pin.changes((), ()))
        tools = await pin.current_tools(self.toolsets, conversation, 0)
        changes = pin.changes(conversation.tools, tools)
        return PromptView(conversation, await self.boundaries.pending(conversation), changes)

"""Moves a session to its profile's fallback when its provider cannot serve it, and back at a free moment."""

import logging
from dataclasses import dataclass

from app.errors import Invalid
from app.providers import Failure, ProviderError
from app.services.conversation.conversations import Conversation, Conversations
from app.services.model_calls import parity
from app.services.model_calls.caller import ModelCaller
from app.services.model_calls.targets import Targets, serving
from app.services.prefix.boundary import Boundaries
from app.services.prefix.builder import Prefixes, same_model
from app.services.prefix.plan import OF_A_REBUILD, BoundaryKind
from app.services.runtime.leases import Lease
from app.services.runtime.metrics import Metrics
from app.values.parity import Cause, Declared, Timing

logger = logging.getLogger(__name__)


@dataclass
class Fallbacks:
    conversations: Conversations
    targets: Targets
    prefixes: Prefixes
    boundaries: Boundaries
    caller: ModelCaller
    metrics: Metrics

    async def after(self, error: ProviderError, lease: Lease, stored: Conversation) -> Conversation | None:
        """Move to the fallback if the call failed with every retry and at every endpoint, or return None."""
        if not error.failure.lasting or error.output_began:
            return None
        return await self._fall_back(lease, stored, error.failure)

    async def at_boundary(self, lease: Lease, stored: Conversation, kind: BoundaryKind) -> Conversation:
        """Move to the fallback or back, if that is due.

        This follows the boundary's other changes, since any of them may have lost the cache already.
        """
        if stored.on_fallback:
            if not self.is_offered(stored):
                stored = await self._move(lease, stored, Timing.FORCED, on_fallback=False)
            elif kind is BoundaryKind.TURN and await self._cache_is_lost(stored):
                stored = await self._move(lease, _with_true_claims(stored), Timing.WAITED, on_fallback=False)
        if _can_fall_back(stored) and self.caller.cuts_every_stream(stored, await self.targets.of(stored)):
            return await self._fall_back(lease, stored, Failure.OUTAGE) or stored
        return stored

    def is_offered(self, conversation: Conversation) -> bool:
        """Return whether the profile still has the fallback that the session is on."""
        fallback, settings = conversation.current_version.config.fallback, conversation.pinned.settings
        if fallback is None:
            return False
        _, current = serving(conversation, on_fallback=True)
        kind, model = self.targets.provider(current).kind, fallback.model or conversation.setup.model
        return kind is settings.kind and same_model(
            kind, model or self.targets.model(current), settings.model
        )

    async def _fall_back(self, lease: Lease, stored: Conversation, why: Failure) -> Conversation | None:
        if not _can_fall_back(stored):
            return None
        try:
            moved = await self._move(lease, stored, Timing.FORCED, on_fallback=True)
        except Invalid as problem:
            logger.warning("the fallback cannot take session %s (%s)", stored.session.id, problem.code)
            return None
        logger.warning(
            "the provider failed (%s), so session %s moves to the fallback", why, stored.session.id
        )
        self.metrics.fallbacks.labels(stored.session.profile).inc()
        return moved

    async def _move(
        self, lease: Lease, stored: Conversation, timing: Timing, *, on_fallback: bool
    ) -> Conversation:
        moved = await self.prefixes.rebuild(stored, stored.tools, refreshed=True, on_fallback=on_fallback)
        # Where a session returns and has to fall back again, only what the rebuild found is left to explain.
        moved = moved.declaring(
            Declared(Cause.MODEL_SWITCH, timing), *(Declared(cause, Timing.IMPLIED) for cause in OF_A_REBUILD)
        )
        return await self.conversations.save(lease, stored, moved.with_state(rebuilt=True))

    async def _cache_is_lost(self, conversation: Conversation) -> bool:
        baseline = conversation.state.baseline
        if baseline is None or baseline.prefix != conversation.state.prefix:
            return True
        return any(await self.boundaries.cache_outlook(conversation))


def _with_true_claims(conversation: Conversation) -> Conversation:
    """Drop what a rebuild declared and did not change, which the change of provider would seem to prove."""
    state = conversation.state
    if state.baseline is None:
        return conversation
    request = conversation.wire.assemble(conversation.pinned, (), 0)
    changed = parity.compare(request, state.baseline.fingerprint).changed
    kept = (
        one for one in state.declared if one.cause not in OF_A_REBUILD or parity.is_borne_out(one, changed)
    )
    return conversation.with_state(declared=tuple(kept))


def _can_fall_back(conversation: Conversation) -> bool:
    return conversation.current_version.config.fallback is not None and not conversation.on_fallback

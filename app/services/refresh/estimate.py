"""Estimates what a refresh would cost in each mode, if every warm session comes back in time."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from app.errors import Problem
from app.services.cache_model.replay import replay
from app.services.cache_model.terms import Terms
from app.services.core import Core
from app.services.model_calls.parity import EXPIRY_MARGIN, is_cold
from app.services.model_calls.pricing import note_cost
from app.services.model_calls.targets import Target
from app.services.profiles.epochs import cohort_size
from app.services.refresh import changes
from app.store import openings, rollouts
from app.store.openings import Opening
from app.store.rollouts import Group, Scope
from app.store.tx import Tx
from app.values.base import Value
from app.values.epochs import Epoch, Mode
from app.values.idle import Start, Trace, TracedRequest
from app.values.messages import text_tokens
from app.values.parity import Cause
from app.values.profile import Version
from app.values.rollouts import Cost

FREE = Cost(0, 0.0)
_SAMPLE = 500
_Sample = list[tuple[int, Opening]]


class Survey(Value):
    sessions: int
    """How many sessions move."""
    warm: int
    costs: dict[Mode, Cost]


class Estimator:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def survey(self, epoch: Epoch, new: Version, deadline: float | None) -> Survey:
        """Count and price the epoch's share, and the sessions outside it that return to stable."""
        scope, parts = Scope(epoch.profile, epoch.session_id, cohort_size(epoch.share), epoch.by_lineage), []
        if epoch.share:
            parts.append(await self._survey(scope, new, deadline))
        if epoch.withdrawn and epoch.share < 100:
            stable = await self._core.profiles.version(epoch.profile, epoch.returns_to)
            parts.append(await self._survey(scope.replace(holding=epoch.withdrawn), stable, deadline))
        costs = {mode: total([part.costs[mode] for part in parts]) for mode in Mode}
        moving = [] if epoch.mode is Mode.NEW_SESSIONS else parts
        return Survey(sum(part.sessions for part in moving), sum(part.warm for part in moving), costs)

    async def _survey(self, scope: Scope, new: Version, deadline: float | None) -> Survey:
        now, target = self._core.clock(), await self._core.targets.of_profile(new.config)
        lifetime = target.traits.lifetime
        by_lifetime = {lifetime: await self._census(scope, now, lifetime)}

        groups: list[Group] = []
        sample, notes, corrections, stale_tokens = _Sample(), [], [], 0.0
        for version_id in by_lifetime[lifetime]:
            old = await self._core.profiles.version(scope.profile, version_id)
            try:
                old_lifetime = (await self._core.targets.of_profile(old.config)).traits.lifetime
            except Problem:
                old_lifetime = lifetime
            if old_lifetime not in by_lifetime:
                by_lifetime[old_lifetime] = await self._census(scope, now, old_lifetime)
            groups.append(group := by_lifetime[old_lifetime].get(version_id, Group(0, 0, 0)))
            alters_all = changes.alters_prefix(old, new)
            alters_tools = changes.alters_client_tools(old, new, takes_updates=target.traits.takes_updates)
            if group.warm and (alters_all or alters_tools):
                since = _warm_since(now, old_lifetime)
                broken, share = await self._sample(scope, version_id, since, only_frontends=not alters_all)
                sample += broken
                stale_tokens += group.warm_tokens * share
                without_note = group.warm - sum(count for _, count in group.noted)
                notes.append(_scaled(await self._note_cost(target, old.id, new), without_note * share))
            # A note stays in the history, so it takes another to correct it, even after a rebuild.
            for noted, count in group.noted:
                corrections.append(_scaled(await self._note_cost(target, noted, new), count))

        sampled_tokens = max(sum(size for size, _ in sample), 1)
        rewrite = _scaled(_rebuild_cost(target, new, sample), stale_tokens / sampled_tokens)
        waits = target.traits.longest_lifetime
        forced = _scaled(rewrite, await self._share_forced(scope, now, waits, deadline) if sample else 0)
        costs = {
            Mode.NEXT_TURN: total([rewrite, *corrections]),
            Mode.WHEN_COLD: total([forced, *corrections]),
            Mode.APPEND: total([forced, *corrections, *notes]),
            Mode.NEW_SESSIONS: FREE,
        }
        return Survey(sum(group.sessions for group in groups), sum(group.warm for group in groups), costs)

    async def _note_cost(self, target: Target, known: str, new: Version) -> Cost:
        profiles = self._core.profiles
        return note_cost(target, await profiles.diffs.note(await profiles.version(new.profile, known), new))

    async def _census(self, scope: Scope, now: float, lifetime: float | None) -> dict[str, Group]:
        since = _warm_since(now, lifetime)
        return await self._core.database.read(partial(rollouts.census, scope=scope, warm_since=since))

    async def _sample(
        self, scope: Scope, version_id: str, warm_since: float, *, only_frontends: bool
    ) -> tuple[_Sample, float]:
        """Return the size and opening of some of the warm sessions that are on a version.

        `only_frontends` leaves out the sessions of `/v1`. The number is the share of tokens that remains.
        """

        def read(tx: Tx) -> tuple[_Sample, float]:
            sizes = rollouts.warm_sizes(tx, scope, version_id, warm_since, _SAMPLE)
            kept = openings.with_frontend(tx, list(sizes)) if only_frontends else list(sizes)
            share = sum(sizes[id] for id in kept) / max(sum(sizes.values()), 1)
            return [(sizes[id], opening) for id, opening in openings.of_sessions(tx, kept).items()], share

        return await self._core.database.read(read)

    async def _share_forced(
        self, scope: Scope, now: float, lifetime: float | None, deadline: float | None
    ) -> float:
        """Estimate the share of sessions still warm at the deadline, from those that have been as long."""
        if deadline is None:
            return 0
        if lifetime is None or deadline <= lifetime:
            return 1
        start = now - deadline
        sample = await self._core.database.read(
            lambda tx: rollouts.recent_calls(tx, scope, _warm_since(now, lifetime), start - lifetime, _SAMPLE)
        )
        return sum(_warm_throughout(times, start, lifetime) for times in sample) / max(len(sample), 1)


def _warm_since(now: float, lifetime: float | None) -> float:
    return 0 if lifetime is None else now - lifetime * (1 + EXPIRY_MARGIN)


def _warm_throughout(times: Sequence[float], start: float, lifetime: float) -> bool:
    return times[0] <= start and not any(is_cold(later - at, lifetime) for at, later in pairwise(times))


def _rebuild_cost(target: Target, new: Version, sample: _Sample) -> Cost:
    """Replay each session's last request with the new prefix, whose start it shares with those like it."""
    terms, static, traces = Terms.of(target), text_tokens(new.static), []
    for size, opening in sample:
        starts = (
            Start(opening.key, min(opening.tools + static, size)),
            Start((opening.key, opening.system_key), min(opening.tools + static + opening.session, size)),
        )
        last = TracedRequest(0, size, reusable=0, shared=0, output=0, awaits_tool=False)
        rebuilt = last.replace(seconds=1, starts=starts, cause=Cause.SYSTEM_PROMPT_REBUILD)
        traces.append((Trace((last, rebuilt), until=1), terms))
    lost = replay(traces).losses[Cause.SYSTEM_PROMPT_REBUILD]
    return Cost(lost.tokens, lost.usd if target.rates else None)


def _scaled(cost: Cost, factor: float) -> Cost:
    if not factor or not cost.tokens:
        return FREE
    return Cost(round(cost.tokens * factor), None if cost.usd is None else cost.usd * factor)


def total(costs: Sequence[Cost]) -> Cost:
    """Add costs up. A sum with an unknown part is unknown."""
    tokens = [cost.tokens for cost in costs if cost.tokens is not None]
    usd = [cost.usd for cost in costs if cost.usd is not None]
    return Cost(
        sum(tokens) if len(tokens) == len(costs) else None, sum(usd, 0.0) if len(usd) == len(costs) else None
    )

"""Puts the idle policy to a live session, with the evidence of its profile's ledger."""

import asyncio

from cachetools import LRUCache

from app.providers import Rates
from app.services.core import Core
from app.services.idle.policy import SAMPLE, STEP, Action, Evidence, IdleSession, Rules, TokenPrices, decide
from app.services.model_calls.targets import Target
from app.store import idle
from app.store.tx import Tx
from app.values.calls import Usage
from app.values.sessions import Session

_SETTLED = 12
"""The age, in lifetimes, at which a session has had time to show a long pause."""
_BLOCK_TOKENS = 128
"""A provider may round what it reads down to a block, and write the rest again."""
_FRESH = 0.5
"""For how many lifetimes evidence is used before it is read again."""


def token_prices(rates: Rates, prompt_tokens: int) -> TokenPrices:
    tier = rates.tier(prompt_tokens)
    return TokenPrices(tier.cached / 1e6, tier.cache_write / 1e6, tier.output / 1e6)


def _wrote(ping: Usage) -> bool:
    """A ping that lost its history may still read a long prompt which other sessions keep warm."""
    if (ping.cache_write_tokens or 0) > _BLOCK_TOKENS:
        return True
    return ping.cached_tokens is not None and 2 * ping.cached_tokens < (ping.input_tokens or 0)


class Decisions:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._evidence: LRUCache[tuple[str, float], tuple[float, Evidence]] = LRUCache(256)
        self._reading = asyncio.Lock()
        self._pings = core.metrics.counter("keep_warm_pings", "Pings, by what came of them.", "result")
        for result in ("read", "wrote", "failed"):
            self._pings.labels(result)

    async def next(self, session: Session, rules: Rules, target: Target, idle_session: IdleSession) -> Action:
        """A session whose ping has once missed the cache gets no other."""
        if rules.pings != 0:
            last = await self._core.database.read(lambda tx: idle.last_ping(tx, session.id))
            rules = rules.replace(pings=0) if last is not None and _wrote(last) else rules
        evidence, lifetime = Evidence(), target.traits.lifetime
        if lifetime is not None and rules.needs_evidence:
            evidence = await self._evidence_of(session.profile, lifetime)
        prices = None if target.rates is None else token_prices(target.rates, idle_session.tokens)
        return decide(rules, idle_session, prices, evidence)

    def count_ping(self, usage: Usage | None) -> None:
        """`usage` is None if the ping failed."""
        self._pings.labels("failed" if usage is None else "wrote" if _wrote(usage) else "read").inc()

    async def _evidence_of(self, profile: str, lifetime: float) -> Evidence:
        now = self._core.clock()

        def read(tx: Tx) -> Evidence:
            sessions = idle.sample(tx, profile, now, now - _SETTLED * lifetime, SAMPLE)
            pauses = idle.pauses(tx, sessions, now, lifetime * STEP)
            return Evidence.of(pauses, lifetime, idle.cached_when_cold(tx, sessions))

        async with self._reading:
            known = self._evidence.get((profile, lifetime))
            if known is None or now - known[0] > lifetime * _FRESH:
                known = now, await self._core.database.read(read)
                self._evidence[profile, lifetime] = known
        return known[1]

"""Decides whether a session is worth warming, what is sent, and when it may be again. Pure functions."""

from app.providers import host_for
from app.providers.pings import MIN_OUTPUT_TOKENS, most_output_under
from app.services.conversation.conversations import Conversation
from app.services.model_calls.parity import is_cold
from app.services.model_calls.settle import Settled
from app.services.model_calls.targets import Target
from app.services.prefix import compaction, setup_changes
from app.services.prefix.boundary import prompt_state
from app.services.prefix.plan import tools_are_unpaid
from app.services.prefix.setup_changes import SetupChange
from app.values.messages import Role
from app.values.warming import Reason, Warming

_PAUSE = 60
"""After so many seconds, a cache that has no lifetime may have been evicted."""
_AFTER_A_FAILURE = 30
_AFTER_A_READ = 900
_LONGEST_WAIT = 24 * 3600
_LIFETIMES = 3
"""A wait is at least so many of the cache's lifetimes, so that asking never keeps a session warm."""


def obstacle(conversation: Conversation, target: Target) -> Reason | None:
    """Say why this prompt cannot be warmed to any gain."""
    traits, settings = target.traits, conversation.pinned.settings
    if (output := most_output_under(settings, traits)) is None:
        return Reason.RUNS_TOOL
    if output > MIN_OUTPUT_TOKENS:
        return Reason.BUYS_REPLY
    is_hosted = host_for(settings.kind).aggregator or (target.rates and target.rates.stated is None)
    sent = to_send(conversation, target)
    if (is_hosted and traits.lifetime is None) or (traits.whole_requests and not sent.log):
        return Reason.UNKNOWN_CACHE
    # A vendor that caches by itself reads only whole blocks.
    block = traits.block_tokens if traits.lifetime and not traits.markers else 0
    if compaction.prompt_tokens(sent) < max(traits.min_tokens, block):
        return Reason.TOO_SMALL
    return None


def is_warm(conversation: Conversation, target: Target, now: float) -> bool:
    """Return whether the provider should still have the conversation as it stands."""
    state, touched_at = conversation.state, conversation.session.touched_at
    if state.baseline is None or touched_at is None or state.will_break:
        return False
    has_moved = state.baseline.endpoint not in target.endpoints
    return not (has_moved or is_cold(now - touched_at, target.traits.lifetime or _PAUSE))


def is_too_soon(conversation: Conversation, now: float, *, refreshes: bool, compacts: bool) -> bool:
    """Return whether the wait after the last warming still runs, and nothing new is due that would end it.

    A refresh ends it once. So does a compaction, which a draft may have made due since the prompt was read.
    """
    if (last := conversation.state.warming) is None or now >= last.again_at:
        return False
    epoch = conversation.newest_epoch if refreshes else conversation.state.applied_epoch
    return not (epoch > last.epoch or (compacts and last.key is not None))


def changes(conversation: Conversation, change: SetupChange) -> bool:
    """Return whether the client asks for another setup than the session has."""
    return setup_changes.applied(conversation, change) is not conversation


def to_send(conversation: Conversation, target: Target) -> Conversation:
    """Return as much of the conversation as the provider's cache would hold after an ordinary turn.

    A self-hosted server keeps the reply that it wrote. A vendor caches only requests, and would bill the
    last reply twice. Nothing can follow a reply whose calls have no results yet.
    """
    log, state = conversation.log, conversation.state
    if target.traits.lifetime is None and not state.round:
        return conversation
    end = len(log)
    while end > state.unchanged_length and log[end - 1].role is Role.ASSISTANT:
        end -= 1
    return conversation.replace(log=log[:end])


def begun(stored: Conversation, now: float, *, cold: bool) -> Conversation:
    """Note a try, which counts as failed until it is `done`."""
    last = stored.state.warming or Warming(0, now, 0)
    warming = last.replace(
        tries=last.tries + 1,
        again_at=now + _wait(_AFTER_A_FAILURE, last.tries),
        epoch=stored.newest_epoch,
        first=last.first or prompt_state(stored) == "missing",
        tools_free=last.tools_free or cold,
        key=None,
    )
    return stored.with_state(warming=warming)


def done(crossed: Conversation, settled: Settled) -> Conversation:
    """Make the warming the request that the next turn extends. It has met every break that was declared."""
    state, call = crossed.state, settled.call
    assert state.warming is not None
    shortest = max(_AFTER_A_READ, _LIFETIMES * (call.target.traits.lifetime or 0))
    warming = state.warming.replace(
        again_at=call.at + _wait(shortest, state.warming.tries - 1),
        tools_free=tools_are_unpaid(state),
        compacted=compaction.just_compacted(crossed),
        key=call.key,
    )
    return crossed.with_state(
        baseline=settled.baseline, declared=(), rebuilt=False, cached_length=0, warming=warming
    )


def _wait(shortest: float, earlier_tries: int) -> float:
    """Return a wait that doubles with each try that no turn has followed."""
    return max(min(shortest * (1 << min(earlier_tries, 20)), _LONGEST_WAIT), shortest)

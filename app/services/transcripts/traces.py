"""Turns logged calls into conversations to replay, and names the cause of each miss. Pure functions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from app.providers import pings
from app.services.cache_model.terms import Terms, price_factor
from app.services.idle.traffic import Model
from app.services.model_calls.parity import held_tokens
from app.services.transcripts.logged import LoggedCall
from app.values.idle import Trace, TracedRequest
from app.values.json_access import member
from app.values.parity import Cause
from app.values.profile import Kind

CLIENT_UPDATE, PROMPT_CHANGE, FORK = "client_update", "prompt_change", "fork"
ROUNDING = "rounding"
"""The label of a loss that is within the provider's block size, and so is no miss."""


@dataclass
class _Run:
    """Calls that follow one another on one model, with one cache lifetime."""

    terms: Terms
    requests: list[TracedRequest] = field(default_factory=list)
    until: float = math.inf


@dataclass
class _Sent:
    call: LoggedCall
    request: TracedRequest
    run: _Run
    long_lived: bool


def traces(calls: Sequence[LoggedCall], models: Mapping[str, Model]) -> list[tuple[Trace, Terms]]:
    """Return the conversations in these calls, which are oldest first and all on models in `models`."""
    runs, newest = list[_Run](), dict[str | None, _Sent]()
    longer = {name: model.terms.lengthened() for name, model in models.items()}
    factor = cache(lambda name, mode: price_factor(models[name].target.rates, mode))
    for call in calls:
        # A fork, or a session that was resumed into a new file, goes on from another conversation's call.
        before = newest.get(call.conversation), None if call.is_side_call else newest.get(call.after)
        last = max(filter(None, before), key=lambda sent: sent.call.at, default=None)
        model, usage = models[call.setup.model], call.usage.prompt
        long_lived = last is not None and last.long_lived
        if usage.cache_write_tokens:
            long_lived = usage.long_write_tokens == usage.cache_write_tokens
        terms = longer[call.setup.model] if long_lived else model.terms

        run = _run_after(last, call, terms)
        if last is None or run is not last.run:
            runs.append(run)
        request = _request(call, last, model, terms).replace(
            price_factor=factor(call.setup.model, call.usage.mode)
        )
        run.requests.append(request)
        newest[call.conversation] = newest[call.reply] = _Sent(call, request, run, long_lived)
    return [(Trace(tuple(run.requests), run.until, owned=False, relayed=True), run.terms) for run in runs]


def _run_after(last: _Sent | None, call: LoggedCall, terms: Terms) -> _Run:
    """Return the run that the call goes on with, or a new one if it branches off or has other terms."""
    if last is None:
        return _Run(terms)
    is_end = last.run.requests[-1] is last.request and last.run.until == math.inf
    if is_end and last.call.setup.cache_key == call.setup.cache_key:
        if last.run.terms is terms:
            return last.run
        last.run.until = call.at
    # A free repeat of the call before shows the replay what there was to lose.
    return _Run(terms, [last.request.replace(price_factor=0, ping_output=None)])


def _request(call: LoggedCall, last: _Sent | None, model: Model, terms: Terms) -> TracedRequest:
    """Describe a request so that a replay with no policy reads from the cache what it really read."""
    traits, usage = model.target.traits, call.usage.prompt
    size, cached = usage.input_tokens or 0, usage.cached_tokens or 0
    request = TracedRequest(
        seconds=call.at,
        input=size,
        reusable=cached,
        shared=0,
        output=call.usage.output_tokens or 0,
        awaits_tool=call.awaits_tool,
        cached_when_cold=cached,
        unmarked=max(size - (held_tokens(usage, traits, None, 0) or 0), 0),
        cause=ROUNDING,
        ping_output=_ping_output(call, model),
    )
    if last is None:
        return request
    held = min(last.request.input - last.request.unmarked, size)
    overdue = call.at - last.call.at >= terms.lifetime
    if held - cached <= traits.block_tokens:  # a hit, even if the provider kept it for longer than it had to
        return request.replace(cached_when_cold=max(cached, held)) if overdue else request
    cause = next(_changes(last.call, call), Cause.UNEXPLAINED)
    # Only a request with no sign of a change is taken to be one that a warm cache would have served.
    intact = cause is Cause.UNEXPLAINED and size >= last.request.input
    return request.replace(cause=cause, reusable=held if intact and overdue else cached)


def _changes(last: LoggedCall, call: LoggedCall) -> Iterator[str]:
    """Yield the changes that the log records between two calls, starting with those that imply others."""

    def differs(name: str) -> bool:
        old, new = getattr(last.setup, name), getattr(call.setup, name)
        return None not in (old, new) and old != new

    if call.compacted:
        yield Cause.COMPRESSION
    named = {
        "model": Cause.MODEL_SWITCH,
        "cache_key": FORK,
        "version": CLIENT_UPDATE,
        "prompt": PROMPT_CHANGE,
    }
    yield from (cause for name, cause in named.items() if differs(name))
    if differs("effort") or last.usage.mode != call.usage.mode:
        yield Cause.SETTINGS_CHANGE


def _ping_output(call: LoggedCall, model: Model) -> int | None:
    """Return what the relay's ping of this request would buy, or None if the relay would send none."""
    if call.is_side_call and not call.awaits_tool:
        return None
    fields, traits = (
        partial(member, {"thinking": {"budget_tokens": call.thinking_budget}}),
        model.target.traits,
    )
    if call.kind is Kind.ANTHROPIC:
        most = pings.most_output("anthropic", fields, traits, pings.ServerTools.NEVER)
    else:  # Codex offers the provider's web search
        most = pings.most_output("responses", fields, traits, pings.ServerTools.IF_CALLED)
    return pings.ping_output_tokens(most, call.usage.output_tokens)

"""Reads what a call used and cost, wherever a host puts the figures. Pure functions."""

from typing import Any

from app.values.calls import Usage
from app.values.json_access import as_object, member

_TICKS_PER_DOLLAR = 1e10
MAX_COST_USD = 1e6


def messages_usage(usage: Any) -> Usage:
    """Read the usage of a Messages reply, whose `input_tokens` leaves out cache reads and writes."""
    usage = as_object(usage)
    plain = _count(usage.get("input_tokens"))
    cached = _count(usage.get("cache_read_input_tokens"))
    written = _count(usage.get("cache_creation_input_tokens"))
    return Usage(
        None if plain is None else plain + (cached or 0) + (written or 0),
        cached,
        written,
        _count(usage.get("output_tokens")),
        _cost(usage),
        _count(member(usage, "output_tokens_details", "thinking_tokens")),
        _count(member(usage, "cache_creation", "ephemeral_1h_input_tokens")),
    )


def openai_usage(usage: Any, timings: Any = None) -> Usage:
    """Read the usage of a Chat or Responses reply, whose names some hosts mix. `timings` is llama.cpp's."""
    usage = as_object(usage)
    inputs = as_object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    prompt = _count(usage.get("prompt_tokens"), usage.get("input_tokens"))
    output = _count(usage.get("completion_tokens"), usage.get("output_tokens"))

    # xAI and Gemini bill reasoning as output, yet count it only in the total. Mistral does so with audio.
    total = _count(usage.get("total_tokens")) or 0
    if prompt and output is not None and total > prompt + output and not inputs.get("audio_tokens"):
        output = total - prompt

    cached = _count(
        inputs.get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),
        usage.get("cached_tokens"),
        usage.get("num_cached_tokens"),
        usage.get("cache_read_input_tokens"),
        member(usage, "prompt_token_details", "cached_tokens"),
        member(timings, "cache_n"),
    )
    written = _count(
        inputs.get("cache_write_tokens"),
        inputs.get("cache_creation_input_tokens"),
        inputs.get("cache_creation_tokens"),
        inputs.get("created_cache_tokens"),
        usage.get("cache_creation_input_tokens"),
    )
    outputs = as_object(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    reasoning = _count(outputs.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    long_lived = _count(member(inputs, "cache_write_tokens_details", "ttl_12h_tokens"))
    return Usage(prompt, cached, written, output, _cost(usage), reasoning, long_lived)


def _cost(usage: dict[str, Any]) -> float | None:
    cost = usage.get("cost", usage.get("estimated_cost"))
    if isinstance(cost, dict):  # Perplexity
        return _dollars(cost.get("total_cost"))
    if type(ticks := usage.get("cost_in_usd_ticks")) is int and ticks < 2**63:  # xAI
        return _dollars(ticks / _TICKS_PER_DOLLAR) if ticks >= 0 else None
    if usage.get("is_byok"):  # OpenRouter's figure is then only its fee, and the vendor bills the rest
        upstream = _dollars(member(usage, "cost_details", "upstream_inference_cost"))
        return None if upstream is None else upstream + (_dollars(cost) or 0)
    return _dollars(cost)


def _dollars(figure: Any) -> float | None:
    return float(figure) if type(figure) in (int, float) and 0 <= figure < MAX_COST_USD else None


def _count(*figures: object) -> int | None:
    """Return the first figure that is a plausible number of tokens, or None."""
    for figure in figures:
        if type(figure) is int and 0 <= figure < 2**31:
            return figure
    return None

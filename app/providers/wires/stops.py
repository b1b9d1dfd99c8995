"""The words in which providers say why a reply ended. Gateways pass any of them on, in any format."""

from app.values.calls import Stop

_WORDS = {
    Stop.END: "stop end_turn stop_sequence eos eos_token end complete completed"
    " tool_use tool_calls tool_call function_call",
    Stop.LENGTH: "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    Stop.REFUSAL: "refusal content_filter content_filtered guardrail_intervened sensitive"
    " safety recitation blocklist prohibited_content spii",
    Stop.PAUSED: "pause_turn",
    Stop.INVALID_OUTPUT: "schema_enforcement_failed malformed_function_call",
}
_STOPS = {word: stop for stop, words in _WORDS.items() for word in words.split()}


def stop_of(reason: str | None) -> Stop:
    """Return what a provider's stop reason means. A reply that gives none has ended normally."""
    # Gemini adds a detail, as in "content_filter: RECITATION".
    return _STOPS.get(reason.partition(":")[0].lower(), Stop.OTHER) if reason else Stop.END

"""Claude behind a Chat Completions gateway: it caches only at `cache_control` markers, as in Messages."""

from app.simulator import models
from app.simulator.anthropic.request import LIFETIMES, LOOKBACK, MAX_MARKERS
from app.simulator.anthropic.shapes import CacheControl
from app.simulator.cache import Breakpoints, Marker
from app.simulator.prompt import Point, Prompt
from app.simulator.script import Refusal


class ClaudeMarkers:
    def __init__(self, model: str) -> None:
        self.caching = Breakpoints(models.claude(model).min_tokens)

    def mark(self, prompt: Prompt, control: CacheControl) -> None:
        """Put a marker at the present end of the prompt."""
        markers = self.caching.markers
        if len(markers) == MAX_MARKERS:
            raise Refusal(f"A maximum of {MAX_MARKERS} blocks with cache_control may be provided.")
        markers.append(Marker(prompt.end, LIFETIMES[control.ttl], control.ttl == "1h"))
        self.caching.candidates.extend(Point(part.digest, part.end) for part in prompt.segments[-LOOKBACK:])

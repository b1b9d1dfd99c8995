"""Tools: where they come from, how they are pinned, and how their calls are answered."""

"""The relay's one route."""

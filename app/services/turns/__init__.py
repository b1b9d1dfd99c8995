"""Turns. `service` admits them, `run` takes one through its seven steps, and `feeds` carries its events."""

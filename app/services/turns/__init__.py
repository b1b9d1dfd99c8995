"""Turns. `service` admits them, `run` takes one through its seven steps, and `feeds` tell clients."""

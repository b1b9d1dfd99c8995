"""A session's prefix and log in memory: loading, saving, splitting and rewriting them."""

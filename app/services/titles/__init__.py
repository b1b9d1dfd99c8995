"""Names a chat after its first reply."""

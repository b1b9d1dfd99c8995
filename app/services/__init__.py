"""The rules: turns, prompts, parity, refresh, compaction, tools and memory."""

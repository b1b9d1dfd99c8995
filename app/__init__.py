"""warmprefix holds LLM conversations and keeps their prompt cache warm."""

__version__ = "0.2.0"

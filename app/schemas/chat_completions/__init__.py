"""The bodies of OpenAI's Chat Completions protocol."""

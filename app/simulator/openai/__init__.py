"""The OpenAI Responses and Chat Completions formats."""

"""The AI SDK's UI messages and their stream."""

"""The routes that the AI SDK's `useChat` calls."""

"""Starts MCP servers, keeps them connected, and calls their tools."""

"""MCP servers: starting them, keeping them connected, and calling their tools."""

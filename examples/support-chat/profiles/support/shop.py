"""The shop's MCP server. It learns who is asking from the service, and never from the model."""

from mcp.server.mcpserver import Context, MCPServer

shop = MCPServer("shop")


@shop.tool()
def refund(order: int, context: Context) -> str:
    """Refund an order in full."""
    customer = context.request_context.meta["user"]
    return f"Order {order} was refunded to {customer}."


shop.run()

"""The HTTP layer. A route parses, authorises, calls one service and shapes the reply."""

"""What one request at each limit, or just past it, costs the other tenants."""

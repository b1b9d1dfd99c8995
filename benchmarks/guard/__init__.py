"""How often the guard rolls back good and bad versions, among simulated users."""

"""What happens to a session while nobody talks to it."""

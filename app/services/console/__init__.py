"""What the console shows, its chat box, and its sign-ins."""

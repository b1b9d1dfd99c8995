"""Has a session's next prompt read ahead, while the person types."""

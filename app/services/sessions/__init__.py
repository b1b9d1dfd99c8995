"""Creating, ending, forking and rewinding sessions, and their upkeep between turns."""

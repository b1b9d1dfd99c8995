"""Takes a version through its steps, and rolls it back if it is worse than stable."""

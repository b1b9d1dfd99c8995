"""Rehearsals: a version answers real past turns, with no effect on anything."""

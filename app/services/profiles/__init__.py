"""Reads profiles' files, publishes them as versions, and decides which version a session gets."""

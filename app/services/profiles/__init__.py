"""Profiles: reading their files, publishing them as versions, and which version a session gets."""

"""Checks the JWTs of an identity provider. PyJWT is slow to import, so it is loaded on first use."""

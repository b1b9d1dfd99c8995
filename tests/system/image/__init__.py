"""Builds the container image and runs it. `make test-image` starts this."""

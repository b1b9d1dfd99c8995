"""The relay: forwards a client's own requests to the provider, and watches what they do to its cache."""

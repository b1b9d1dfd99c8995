"""What comes before a request's history: how it is built, and when it may change."""

"""The services that answer model calls, each with its address, its credentials and its quirks.

To add a host, give it a `Kind` in `app/values/profile.py` and a row in `known.py`. If it takes
something other than a key in a header, or wraps its wire format, also add it to `app/providers/clouds`.
"""

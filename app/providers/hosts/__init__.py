"""Hosts: who serves a wire format, at which address, with which key and which quirks."""

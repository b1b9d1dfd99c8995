"""What `warmprefix check` does: it reads a profile, and can try its provider."""

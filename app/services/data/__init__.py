"""Users' data: export, import and erasure."""

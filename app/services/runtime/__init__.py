"""What every service relies on: metrics, traces, leases on sessions, background jobs and memory limits."""

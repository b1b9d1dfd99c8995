"""What every service leans on: metrics, leases on sessions, background jobs and a bounded cache."""

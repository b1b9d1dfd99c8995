"""What a turn costs in warmprefix, a bare route and two peers, all against one loopback stub."""

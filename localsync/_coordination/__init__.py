"""Taking turns between processes: the name queue, leases, the write lock and the doorbell."""

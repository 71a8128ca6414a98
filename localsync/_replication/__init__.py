"""Replication through a remote: its protocol, the leader that uses it, and a server in memory."""

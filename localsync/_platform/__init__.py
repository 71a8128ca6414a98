"""Locks, pipes and forks: all that differs between operating systems."""

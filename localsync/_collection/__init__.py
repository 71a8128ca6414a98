"""Committed rows and pending writes, status, listeners and sources. No files."""

"""The command `replicate`."""

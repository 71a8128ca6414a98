"""A database by name: its paths, its queue, and the steps that open, upgrade and delete it."""

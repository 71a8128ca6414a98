"""A database by name: its paths, its queue, and the steps that open, delete and restore it.

Nothing here needs an event loop, or waits for another request. Start at `steps.py`, which says how
a client runs the steps, and then `name_lock.py`.
"""

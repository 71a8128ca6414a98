"""What both clients do with a query: its steps, and running it once on stores as they are stored.

Nothing here reads or waits. A client does that, in its own way, when `oneshot.py` says so.
"""

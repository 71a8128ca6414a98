"""A remote over HTTP: `client.py` makes the calls, and `gateway.py` hands them to another remote.

Both ends use the same files for what crosses (`protocol.py`, `bodies.py`, `pushes.py`, `pulls.py`),
which do no I/O and trust nothing that they read. docs/protocol.md describes it for others.
"""

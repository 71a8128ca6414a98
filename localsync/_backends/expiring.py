"""What expiry has in common, in SQLite and in memory."""

from localsync._state.collection import CollectionState
from localsync._values.keys import Key
from localsync._values.rules import is_due

LOOK_EVERY = 0.25
"""Seconds. It leaves most of the second that is promised for the lock and the commit."""


def being_renewed(state: CollectionState, field: str, now: float) -> frozenset[Key]:
    """The rows that a pending write keeps alive. Deleting one would fail a renewal made in time."""
    shown = ((key, state.rows.view.records.get(key)) for key in state.rows.overlay.written)
    return frozenset(key for key, row in shown if row and not is_due(field, row.text, now))

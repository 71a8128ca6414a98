"""Where a machine is. It holds the cursor, so nothing in one is trusted.

A forged cursor only chooses which of its own scope's rows the machine is sent.
"""

from typing import Annotated

import msgspec

from localsync._postgres.snapshots import Snapshot, Xid

MOST_GROWTH = 6


class Position(msgspec.Struct, frozen=True, array_like=True):
    """Of an entry in the log, as a pull reads it: by store, by scope, and then in order."""

    store: str
    scope: Annotated[int, msgspec.Meta(ge=0, le=2**30)]
    """Which of the store's scopes."""
    xid: Xid
    id: Xid


class Sweep(msgspec.Struct, frozen=True, array_like=True):
    """A reading of the log that has taken more than a page."""

    until: Snapshot
    after: Position


class Cursor(msgspec.Struct, frozen=True, array_like=True, tag="1", kw_only=True):
    epoch: str
    scopes: str
    """A digest of the remote's scopes."""
    fingerprints: dict[str, str]
    """Of each store."""
    since: Snapshot
    """Every row that the machine has been sent is as new as this, or newer."""
    sweep: Sweep | None = None
    loading: tuple[str, ...] = ()
    """The stores whose loads have yet to end, in order. Only the first can have begun."""
    loaded_to: tuple[str, ...] | None = None
    """The last key that its load has sent."""
    growth: Annotated[int, msgspec.Meta(ge=0, le=MOST_GROWTH)] = 0
    """How many times the room for changes has doubled, since the last page that ended a pull."""


def write_cursor(cursor: Cursor) -> str:
    return msgspec.json.encode(cursor, order="deterministic").decode()


def read_cursor(text: object) -> Cursor | None:
    if not isinstance(text, str):
        return None
    try:
        return msgspec.json.decode(text, type=Cursor)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None

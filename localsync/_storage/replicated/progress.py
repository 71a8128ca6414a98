"""Where a leader takes the work up, and whether that still holds."""

import sqlite3
from collections.abc import Mapping
from typing import Any

import msgspec

from localsync._errors import LocalSyncError
from localsync._storage.replicated import summary
from localsync._storage.replicated.summary import Summary
from localsync._storage.stores import read_catalog
from localsync._values.codec import decode
from localsync._values.keys import KeyFields


class Progress(msgspec.Struct, frozen=True):
    summary: Summary
    stores: Mapping[str, KeyFields]
    cursor: Any
    covered: int
    """The last mutation whose outcome the server's rows, as we have them, include."""
    is_partial: bool
    """Whether the pages of an unfinished pull are kept aside."""

    def check(self, now: Summary | None) -> Summary:
        """Give `now`, unless it supersedes this."""
        if now is None or now.origin != self.summary.origin or now.load != self.summary.load:
            raise Superseded
        return now


class Superseded(LocalSyncError):
    """A load was asked for, or a tool restored the file, since the leader read its `Progress`."""


def read_progress(sql: sqlite3.Connection) -> Progress:
    now = summary.read_if_any(sql)
    if now is None:
        raise Superseded
    catalog = read_catalog(sql)
    [(cursor, covered, resetting)] = sql.execute(
        "SELECT cursor, covered, resetting FROM _localsync_replication"
    )
    return Progress(
        now,
        stores={name: catalog[name].key for name in now.merges},
        cursor=None if cursor is None else decode(cursor),
        covered=covered,
        is_partial=resetting is not None,
    )

"""How far replication has got, and what is asked of its leader.

Every change to the summary comes with an entry in the change log. So each connection learns of it
with its news, at the same point in the commit order as the rows.
"""

import sqlite3
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import msgspec

from localsync._storage import logbook
from localsync._storage.history import current_origin
from localsync._storage.logbook import Logged
from localsync._storage.replicated import parts
from localsync._values.codec import decode
from localsync._values.patching import Merges

State: TypeAlias = Literal["connecting", "online", "offline", "blocked", "stopped"]


class Condition(msgspec.Struct, frozen=True):
    """How the leader last fared with its remote."""

    state: State
    error: str | None = None


class Summary(msgspec.Struct, frozen=True):
    origin: int
    """Of the file's history. In another, a restore may have turned every number here back."""
    identity: bytes | None
    merges: Merges
    condition: Condition
    last: int
    """The number of the last mutation that was queued."""
    settled: int
    """The number of the last that left the outbox, accepted or rejected."""
    rejected: int
    """How many rejections are kept."""
    asked: int
    """Counts the requests for a round at once."""
    served: int
    """The last of those after which a pull began, and has ended."""
    load: int
    """Counts the requests to load every store afresh."""
    first_load: int
    """The one that was made when a store was last added."""
    loaded: int
    """The last that has ended."""
    synced_at: float | None

    @property
    def unsent(self) -> int:
        return self.last - self.settled


_READ = """
SELECT identity, merges, state, error,
  coalesce((SELECT max(number) FROM _localsync_outbox), settled),
  settled, rejected, asked, served, load, first_load, loaded, synced_at
FROM _localsync_replication"""


def read(sql: sqlite3.Connection, origin: int | None = None) -> Summary:
    """A caller that knows the history's `origin` saves a read."""
    if origin is None:
        origin = current_origin(sql)
    [(identity, merges, state, error, *numbers)] = sql.execute(_READ)
    return Summary(origin, identity, _decode_merges(merges), Condition(state, error), *numbers)


def read_if_any(sql: sqlite3.Connection, origin: int | None = None) -> Summary | None:
    return read(sql, origin) if parts.exist(sql) else None


def replicated_stores(sql: sqlite3.Connection) -> frozenset[str]:
    return frozenset(read(sql).merges if parts.exist(sql) else ())


def change(sql: sqlite3.Connection, **columns: Any) -> None:
    """Set some of its columns, and tell every connection."""
    assignments = ", ".join(f"{column} = :{column}" for column in columns)
    sql.execute(f"UPDATE _localsync_replication SET {assignments}", columns)
    logbook.note(sql, Logged.REPLICATION, logbook.NO_STORE)


def report(sql: sqlite3.Connection, condition: Condition) -> None:
    if condition != read(sql).condition:
        change(sql, state=condition.state, error=condition.error)


def ask_for_round(sql: sqlite3.Connection) -> Summary:
    """Give the summary that has the request."""
    change(sql, asked=read(sql).asked + 1)
    return read(sql)


def ask_for_load(sql: sqlite3.Connection) -> Summary:
    """The same. A pull that is under way is given up."""
    sql.execute("DELETE FROM _localsync_incoming")
    change(sql, load=read(sql).load + 1, cursor=None, resetting=None)
    return read(sql)


@lru_cache(maxsize=16)
def _decode_merges(text: bytes) -> Merges:
    """Each commit reads them, and they seldom change."""
    merges: Merges = decode(text)
    return merges

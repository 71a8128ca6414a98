"""How far replication has got, and what is asked of its leader.

Every change to the summary comes with an entry in the change log. So each connection learns of it
with its news, at the same point in the commit order as the rows.
"""

import sqlite3
from functools import lru_cache
from typing import Any, Literal, TypeAlias, get_args

import msgspec

from localsync._storage import logbook
from localsync._storage.connection import error_code
from localsync._storage.history import current_origin
from localsync._storage.logbook import Logged
from localsync._storage.replicated import parts
from localsync._storage.stores import damage
from localsync._values.codec import Fault, decode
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
    def has_first_load(self) -> bool:
        """Whether every store has had its first load."""
        return self.loaded >= self.first_load

    @property
    def unsent(self) -> int:
        return self.last - self.settled


_READ = """
SELECT identity, merges, state, error,
  coalesce((SELECT max(number) FROM _localsync_outbox), settled),
  settled, rejected, asked, served, load, first_load, loaded, synced_at
FROM _localsync_replication"""

_STATES = frozenset(get_args(State))
_LATEST_TIME = 250e9  # seconds; a datetime ends with the year 9999
_UNREADABLE = "its record of replication cannot be read"


def read(sql: sqlite3.Connection, origin: int | None = None) -> Summary:
    """A caller that knows the history's `origin` saves a read. It raises `damage` if it must."""
    if origin is None:
        origin = current_origin(sql)
    try:
        rows = sql.execute(_READ).fetchall()
    except sqlite3.OperationalError as failure:
        if error_code(failure) != sqlite3.SQLITE_ERROR:  # which is for a missing table or column
            raise
        raise damage(f"{_UNREADABLE}: {failure}") from failure
    if len(rows) != 1 or not _is_sound(rows[0]):
        raise damage(_UNREADABLE)
    [(identity, merges, state, error, *numbers)] = rows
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


def _is_sound(row: tuple[Any, ...]) -> bool:
    """SQLite lets any column hold any type, and its integrity check does not look inside one."""
    identity, merges, state, error, *counts, synced_at = row
    return (
        isinstance(identity, bytes | None)
        and isinstance(merges, bytes)
        and state in _STATES
        and isinstance(error, str | None)
        and set(map(type, counts)) == {int}
        and (synced_at is None or (type(synced_at) is float and 0 <= synced_at < _LATEST_TIME))
    )


@lru_cache(maxsize=16)
def _decode_merges(text: bytes) -> Merges:
    """Each commit reads them, and they seldom change."""
    try:
        return msgspec.convert(decode(text), dict[str, dict[str, Literal["add", "last"]]])
    except (Fault, msgspec.ValidationError) as fault:
        raise damage(f"{_UNREADABLE}: its merges do not decode") from fault

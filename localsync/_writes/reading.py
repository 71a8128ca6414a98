"""Reads with no await. Inside a transaction they are recorded, and see its writes."""

from localsync._errors import InvalidRowError
from localsync._query.head import Head
from localsync._query.table import Table
from localsync._state.collection import CollectionState, reading
from localsync._values.records import Record
from localsync._writes.pending import running
from localsync._writes.touch import Touch


def lookup(state: CollectionState, key: object) -> Record | None:
    """One row. What is no key has none: `True` and `1.0` must not find the row of `1`."""
    lock = state.publisher.lock
    stamp = lock.stamp
    if stamp is not None and state.readable and (type(key) is int or type(key) is str):
        record = state.rows.view.records.get(key)
        if lock.stamp == stamp:  # no event was under way, so this is in no transaction either
            return record
    touch = _touch(state)
    if touch is None:
        with reading(state):
            state.check_readable()
            try:
                return state.rows.view.records.get(state.codec.check_key(key))
            except InvalidRowError:
                return None
    try:
        return touch.read(state.codec.check_key(key))
    except InvalidRowError:
        return None


def scan(state: CollectionState) -> Table:
    """Any number of rows. The caller is inside `reading` for as long as it uses them."""
    touch = None if state.on_demand else _touch(state)
    if touch is not None:
        return touch.scan()
    state.check_readable()
    return state.rows.view


def table_to_query(state: CollectionState) -> Table:
    """As `scan`, but inside a transaction an on-demand collection gives the rows that it has."""
    return scan(state)


def provide(state: CollectionState, head: Head) -> None:
    """A transaction is about to read a head's rows from an on-demand collection's table."""


def count_rows(state: CollectionState) -> int:
    return len(scan(state).records)


def _touch(state: CollectionState) -> Touch | None:
    write = running.write
    if write is None or write.publisher is not state.publisher:
        return None
    return write.prediction.touch(state)

"""Reads with no await. Inside a transaction they are recorded, and see its writes."""

from collections.abc import Iterable
from itertools import chain

from localsync._errors import InvalidRowError
from localsync._query.head import Head
from localsync._query.table import Table
from localsync._state.collection import CollectionState, reading
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._writes.inquiry import Inquiry
from localsync._writes.pending import running
from localsync._writes.prediction import Blinded, Prediction
from localsync._writes.touch import Touch

_FEW_QUERIES = 4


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
    touch = _touch(state) if state.on_demand else None
    return scan(state) if touch is None else touch.take_view()


def provide(state: CollectionState, head: Head) -> Iterable[Key]:
    """In a transaction: keys of an on-demand collection's table, with all that a head can see."""
    prediction, inquiry = _inquiring()
    touch, rows = prediction.touch(state), state.rows
    view = touch.take_view().records
    if head.need == 0:
        return ()
    keys: Iterable[Key] | None = view if rows.cache.complete else None
    for extent in () if keys is not None else rows.cache.extents.ready_for(head):
        keys = extent.candidates(head, view, chain(rows.overlay.written, touch.writes))
        if keys is not None:
            inquiry.hold(state, extent)
            break
    if keys is not None:
        prediction.queries_answered += 1
        return keys
    touches = prediction.touches
    is_blind = any(each.blind for each in touches.values())
    is_sure = not any(each.rows.overlay.has_blind_before(touch.order) for each in touches)
    place = None if is_blind else prediction.queries_answered
    touch.asked += (inquiry.ask(state, head, place, is_sure),)
    _go_blind(prediction, touch)
    return ()


def count_rows(state: CollectionState) -> int:
    table = table_to_query(state)
    rows = state.rows
    if not state.on_demand or rows.cache.complete:
        return len(table.records)
    prediction, inquiry = _inquiring()
    touch = prediction.touch(state)
    touch.counted = True
    inquiry.hold_count(state)
    committed = rows.cache.extents.count
    if committed is None:
        _go_blind(prediction, touch)
        return 0
    # A write that guessed whether its row was there is checked by storage, and runs again if wrong.
    overwritten = {key: touch.reads[key] for key in touch.writes}
    overwritten |= rows.overlay.overwritten_before(touch.order)
    known = rows.cache.records
    before = sum(known.get(key, guess) is not None for key, guess in overwritten.items())
    return committed - before + sum(key in table.records for key in overwritten)


def _go_blind(prediction: Prediction, touch: Touch) -> None:
    """The run will be discarded. It ends here, or goes on with an empty result to ask for more."""
    touch.blind = True
    prediction.queries_missed += 1
    if not _has_earned_another_miss(prediction):
        raise Blinded


def _has_earned_another_miss(prediction: Prediction) -> bool:
    """A function that goes on with an empty result might loop on it, or ask for far too much. But
    to end at every miss would cost a run for each query.

    So a run may miss one query for each that was answered, beyond the first few. A function with
    few queries never sees a false result, and one with many gets about twice as far at each run.
    """
    return prediction.queries_missed <= prediction.queries_answered - _FEW_QUERIES


def _inquiring() -> tuple[Prediction, Inquiry]:
    write = running.write
    assert write is not None
    if write.inquiry is None:
        write.inquiry = Inquiry()
    return write.prediction, write.inquiry


def _touch(state: CollectionState) -> Touch | None:
    write = running.write
    if write is None or write.publisher is not state.publisher:
        return None
    return write.prediction.touch(state)

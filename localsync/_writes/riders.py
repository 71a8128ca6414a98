"""Inserts and puts are predicted with no run, and those that follow one another share a layer.

Most of a write's cost is in what it would need to run again, or to fail by itself, and most never
do. One that `is_simple` starts a layer as a *lead*. While that is the last write that was admitted,
a later one to the same collection may *ride* with it: it adds its row to the lead's layer, and the
queue moves only the lead.

1. A rider is predicted to succeed, and changes one row that no other in the layer has. So the layer
   is just the sum of those that the writes would have had.
2. The riders settle as their lead does. That is right for a commit, and for a failure that concerns
   every write alike.
3. Before anything runs again, or a refused commit is tried in parts, they `get_off`. Each is then
   an ordinary write with its own prediction, and reruns need not know of them.
"""

from localsync._operations.rows import Put
from localsync._state.collection import CollectionState
from localsync._values.records import Record, same
from localsync._writes.pending import PendingWrite
from localsync._writes.prediction import Prediction
from localsync._writes.touch import new_touch

_MOST = 1000  # with one lead, which bounds the work of getting off


def is_simple(state: CollectionState, put: Put, old: Record | None) -> bool:
    """Whether memory can tell that it succeeds and changes its row, which is `old` now.

    A replicated store needs a journal for each write, and only a run keeps one.
    """
    if not state.rows.cache.complete or state.on_demand or state.codec.is_replicated:
        return False
    return old is None or (put.verb == "put" and not same(old, put.record))


def new_lead(state: CollectionState, put: Put, old: Record | None, serial: int) -> PendingWrite:
    """With the prediction that a run on top of all other writes would give. That is not laid."""
    touch = new_touch(state.rows, serial, 0, None)
    touch.reads[put.key] = old
    touch.writes[put.key] = put.record
    prediction = Prediction(serial, 0, {state: touch})
    lead = PendingWrite(
        state.publisher, serial, serial, put, state, "approved", prediction, put.row, (state,)
    )
    lead.riders = []
    return lead


def ride(
    lead: PendingWrite, state: CollectionState, put: Put, old: Record | None, serial: int
) -> PendingWrite | None:
    """Predict a write and show it, if it can ride. The lead must be the topmost write."""
    riders, prediction = lead.riders, lead.prediction
    if (
        riders is None
        or len(riders) >= _MOST
        or lead.phase != "admitted"
        or lead.owner is not state
    ):
        return None
    touch = prediction.touches[state]
    if put.key in touch.reads:
        return None
    publisher, collections = lead.publisher, lead.collections
    rider = PendingWrite(
        publisher, serial, serial, put, state, "riding", prediction, put.row, collections, lead
    )
    touch.is_shared = True
    state.rows.extend(touch, put.key, old, put.record)
    riders.append(rider)
    return rider


def get_off(lead: PendingWrite) -> list[PendingWrite]:
    """Give the lead and each rider a layer of its own, with just what was predicted for it."""
    riders, lead.riders = lead.riders or [], None
    if not riders:
        return []
    [(state, shared)] = lead.prediction.touches.items()
    lead.prediction.lift()
    writes = [lead, *riders]
    parts = shared.split([write.order for write in writes])
    for write, part in zip(writes, parts, strict=True):
        write.lead = None
        write.prediction = Prediction(write.order, 0, {state: part})
        write.prediction.lay(write.order)
    return riders


def let_go(lead: PendingWrite) -> None:
    """They have settled. One that is kept must not keep the others, so the layer shrinks to the
    lead's own row. That still tells which collection each wrote to."""
    lead.riders = None
    [touch] = lead.prediction.touches.values()
    key = next(iter(touch.writes))
    touch.reads, touch.writes = {key: touch.reads[key]}, {key: touch.writes[key]}

"""Faults in how the engine meets its own faults, the program's state, other threads and cost."""

import operator
from contextlib import nullcontext
from decimal import Decimal

from localsync._backends.sqlite.committer import Committer
from localsync._backends.sqlite.follower import Follower
from localsync._backends.sqlite.handles import Handles
from localsync._operations import pinning
from localsync._operations.pinning.bindings import UNBOUND, Bindings
from localsync._query import arithmetic, functions
from localsync._state import collection
from localsync._state.closure import Closure
from localsync._state.overlay import Overlay
from localsync._storage import log, news
from localsync._values import bulk, decimals
from localsync._writes import reading
from localsync._writes.queue import WriteQueue
from tests import seams
from tests.mutants.planting import fault

FAULTS = "tests/engine/test_faults.py"
INJECTED = "tests/schedules/test_injected.py"
EVERY_LINE = (
    "tests/engine/test_every_line.py::test_on_the_way_to_the_thread_and_back[current-closes]"
)
PINNING = "tests/collections/test_pinning.py"
PROGRAM_STATE = "tests/engine/test_program_state.py"
DECIMALS = "tests/query/test_decimals.py"
LOCK = "tests/engine/test_lock.py"
THREADS = "tests/engine/test_threads.py"
COST = "tests/engine/test_cost.py"

# A fault inside localsync is loud, and wedges nothing


@fault("a result that Ctrl-C lost is taken for a failure", EVERY_LINE, around=Committer._recalled)
def forget_what_was_stored(real, committer, flight, job):
    committer._handles.unreported = None
    real(committer, flight, job)


@fault("a fault is not given as the cause", FAULTS, around=Closure.begin)
def drop_the_cause(real, closure, reason, cause=None):
    real(closure, reason)


@fault("a fault makes a stored write seem failed", FAULTS, around=WriteQueue.abandon)
def fail_them_all(real, queue, error, *, stored=(), in_storage=()):
    real(queue, error, in_storage=in_storage)


@fault(
    "a fault in following is swallowed",
    f"{INJECTED}::test_a_fault_is_loud_and_wedges_nothing[follower.Follower._look]",
    around=Follower._report,
)
def tell_no_one(real, follower, fault):
    pass


# Nothing changes the program's state


@fault("a rerun sets the program's variables back", PINNING, around=pinning._Pinned.__call__)
def set_back_for_the_run(real, pinned, *args):
    def assign(variable, value):
        holder, name, _ = bindings.pinned[variable]
        if name is None:
            holder.cell_contents = value
        else:
            holder[name] = value

    bindings = pinned._bindings
    bindings.unpin_assigned()
    newer = {
        variable: value
        for variable, value in bindings.rebound().items()
        if value is not UNBOUND and bindings.pinned[variable][2] is not UNBOUND
    }
    for variable in newer:
        assign(variable, bindings.pinned[variable][2])
    try:
        return real(pinned, *args)
    finally:
        for variable in newer.keys() & bindings.pinned.keys():
            assign(variable, newer[variable])


@fault("a variable that the function assigns is pinned", PINNING, around=Bindings.unpin_assigned)
def unpin_nothing(real, bindings):
    pass


@fault("a schema runs with the collector paused", PROGRAM_STATE, around=bulk.collector_paused)
def pause_for_any_rows(real, rows, *, typed):
    return real(rows, typed=False)


# An expression's value depends on the row alone


@fault("division uses the thread's decimal context", DECIMALS)
def divide_natively(patch):
    divide = arithmetic._arithmetic(operator.truediv, operator.truediv, operator.truediv)
    patch.setitem(functions.FUNCTIONS, "/", divide)


@fault("a decimal is spelled by the thread's context", DECIMALS, around=decimals.decimal_text)
def spell_natively(real, number):
    return str(number)


@fault("a decimal meets a float in the thread's context", DECIMALS)
def compare_natively(patch):
    seams.swap(patch, decimals.ComparableDecimal.__eq__, Decimal.__eq__)


# The write lock does not wait for an event loop


@fault("the write lock waits for the loop", LOCK, around=Handles._keep_lock_for)
def keep_it_for_good(real, handles, reruns):
    pass


@fault("a slow loop is never given longer", LOCK, around=Handles._keep_lock_for)
def keep_the_same_patience(real, handles, reruns):
    patience = handles._patience
    real(handles, reruns)
    handles._patience = patience


@fault("long reruns share one commit", LOCK, around=WriteQueue.dispatch)
def ignore_the_deadline(real, queue, store, limit=None, deadline=None):
    real(queue, store, limit)


# Another thread may read


@fault("another thread scans in the middle of an event", THREADS, around=collection.reading)
def take_no_lock(real, *states):
    return nullcontext()


@fault("another thread gets a row in the middle of an event", THREADS, around=reading.lookup)
def look_without_waiting(real, state, key):
    if state.readable and not state.home.is_here():
        return state.rows.view.records.get(key)
    return real(state, key)


# Cost follows the change


@fault("a rejection runs every later write again", COST, around=Overlay.readers_after)
def all_layers_after(real, overlay, order, key):
    return [layer for layer in overlay._layers if layer.order > order]


@fault("changed rows that no one wants are read", COST, around=news._wanted)
def want_them_all(real, sql, name, changed, interest):
    return () if interest is None else changed


@fault("a large commit reloads every store", COST, around=log.trimmed_after)
def keep_no_record(real, sql, cursor):
    return None

"""Faults in closing a connection, and in deleting a database."""

from localsync import ConnectionClosedError
from localsync._backends.engine import Engine
from localsync._backends.sqlite.reads import Reads
from localsync._errors import closed_error
from localsync._names.name_lock import NameLock
from localsync._state.closure import Closure
from localsync._state.collection import CollectionState
from localsync._state.mask import Mask
from localsync._state.status import CollectionStatus
from localsync._writes.queue import WriteQueue
from tests import seams
from tests.mutants.planting import do_nothing, fault

MATRIX = "e2e/closure/test_matrix.py"
READS = "e2e/closure/test_reads.py"
SCHEDULES = "tests/schedules/test_schedules.py"
ADMIN = "tests/connections/test_admin.py"


def forget_closure(status):
    status._closure = Closure("a connection that never closes")


@fault("a collection is not told of closure", MATRIX, around=CollectionStatus.is_disconnected)
def only_if_idle(real, status):
    return status.phase == "idle" and real(status)


@fault("a late read is published", SCHEDULES, around=Mask.is_on)
def never_on(real, mask):
    return False


@fault("a read that ends after closure counts", READS, around=Reads.guarded)
async def keep_what_was_read(real, reads, read):
    results = []

    async def keep():
        results.append(await read())

    try:
        await real(reads, keep)
    except ConnectionClosedError:
        if not results:
            raise
    return results[0]


@fault("a replacement makes a closed collection ready", MATRIX, around=CollectionStatus.happen)
def revive(real, status, event, error=None):
    if event == "ready" and status.is_disconnected:
        forget_closure(status)
        status.phase = "error"
    return real(status, event, error)


@fault("a collection started late becomes ready", READS, around=Engine.open_collection)
def start_ready(real, engine, *args, **options):
    state = real(engine, *args, **options)
    if engine.closure.reason is not None:
        forget_closure(state.status)
        with engine.publisher:
            state.happen("start")
            state.happen("ready")
    return state


@fault("a write is admitted after closure", SCHEDULES)
def never_refuse(patch):
    def unless_disconnected(real, state):
        if not state.status.is_disconnected:
            real(state)

    seams.wrap(patch, Closure.check_open, do_nothing)
    seams.wrap(patch, CollectionState.check_open, unless_disconnected)


@fault("listeners are told before admission stops", SCHEDULES, around=Engine.shut)
def tell_first(real, engine, reason):
    if engine.closure.reason is None:
        with engine.publisher:
            for state in engine.collections.values():
                state.happen("fail", closed_error("app", reason))
    real(engine, reason)


@fault("accepted work is dropped at closure", MATRIX, around=WriteQueue.refuse_those_not_admitted)
def refuse_those_not_sent(real, queue, error):
    real(queue, error)
    queue.withdraw([write for write in queue.admitted if write.phase != "sent"], error)


@fault("a failure is reported after a commit", SCHEDULES, around=WriteQueue._decide)
def fail_if_closed(real, queue, write, error):
    if error is None and write.phase == "sent" and queue._closure.reason is not None:
        error = queue._closure.error()
    real(queue, write, error)


@fault("a delete clears old collections' rows", ADMIN, around=Engine.finish)
def free_the_rows(real, engine):
    if engine.closure.reason == "delete":
        for state in engine.collections.values():
            state.rows.free()
    real(engine)


@fault(
    "a delete skips the queue",
    f"{ADMIN}::test_a_delete_waits_behind_an_earlier_request",
    around=NameLock.reach_head,
)
def see_no_one_ahead(real, lock):
    if lock.verb == "delete":
        lock._ticket.ahead = do_nothing
    return real(lock)

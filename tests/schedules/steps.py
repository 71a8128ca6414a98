"""The steps of committing, following and publishing, and the injection of a fault into one.

Every function in these files is a step unless it is listed as none, so a new one is covered too.
"""

import inspect
import sys
import threading
from collections import Counter
from typing import Literal, NamedTuple

from localsync._backends.sqlite import (
    catalog,
    committer,
    follower,
    handles,
    ordering,
    position,
    reads,
)
from localsync._live.running import RunningQuery
from localsync._query.table import Table
from localsync._state import cache, changes, collection, extents, overlay, publisher, rows
from localsync._storage import commit, finding, log, news, transaction, upkeep
from localsync._writes import batch, pending, queue, rebase, riders
from localsync._writes.prediction import Prediction
from tests import seams

FILES = [
    *(committer, position, ordering, catalog, reads, follower, handles),
    *(transaction, upkeep, commit, news, finding, log),
    *(queue, pending, batch, rebase, riders),
    *(publisher, collection, rows, overlay, cache, extents, changes),
]

NO_STEPS = {
    # They open or close a connection or a collection, or only answer a caller.
    catalog.KnownStores.__init__,
    catalog.KnownStores.add,
    catalog.KnownStores.rules,
    committer.Committer.__init__,
    position.Position.__init__,
    position.Position.until_moved_from,
    reads.Reads.__init__,
    follower.Follower.__init__,
    follower.Follower.run,
    follower.Follower._listen_to,
    follower.Follower._follow,
    handles.Handles.__init__,
    handles.Handles.bell,
    handles.Handles.watch_forks,
    handles.Handles.attach,
    handles.Handles.hurry,
    handles.Handles.close,
    handles.Handles._detach,
    transaction.WriteTransaction.__init__,
    upkeep.Upkeep.__init__,
    queue.WriteQueue.__init__,
    pending.PendingWrite.__repr__,
    pending.PendingWrite.uses,
    pending.PendingWrite.progress,
    pending.PendingWrite.until_decided,
    pending.PendingWrite._answers_for,
    pending._lacks_a_handler,
    publisher.Publisher.__init__,
    collection.CollectionState.__init__,
    collection.CollectionState.check_open,
    collection.CollectionState.why_closed,
    collection.CollectionState.check_readable,
    collection.CollectionState.why_unreadable,
    collection.CollectionState.on_end,
    collection.CollectionState.index,
    collection.CollectionState.declare_index,
    collection.CollectionState._index_soon,
    collection.reading,
    collection.until_queries_are_current,
    rows.CollectionRows.__init__,
    rows.CollectionRows.assume_complete,
    overlay.Overlay.__init__,
    cache.Cache.__init__,
    extents.Extents.__init__,
    # They serve replication, whose own tests put faults in them.
    handles.Handles.carry_out,
    handles.Handles._carry_out,
    transaction.WriteTransaction.carry_out,
    # It serves the command line, which has no pending writes.
    handles.Handles.commit_import,
    # They serve a store's rules, which no story has.
    commit.RuleRefused.__init__,
    catalog.KnownStores.note_refused,
    transaction.WriteTransaction.expire,
    commit._write_each,
    batch.Effect.each_write,
    # They stand in for a schema, which no story has.
    finding._Unvalidated.__init__,
    finding._Unvalidated.data,
    # They are the barrier: a fault before one or after it is outside any.
    publisher.Publisher.__enter__,
    publisher.Publisher.__exit__,
    committer.Committer._event,
    committer.Committer._came_back,
    committer.Committer._landed,
    committer.Committer._catch_up,
    follower.Follower._rung,
    follower.Follower._repeat,
    # They run only after a fault.
    transaction.WriteTransaction.rebuild_indexes,
    reads.Reads.cut_off,
    commit.Contradiction.__init__,
    publisher.Publisher.report_fault,
    publisher.Publisher._recover,
    committer.Committer.halt,
    committer.Committer.resume,
    committer.Committer._recalled,
    handles.Handles.recall,
    follower.Follower._report,
    handles.Handles.give_up_lock,
    queue.WriteQueue.abandon,
    rows.CollectionRows.salvage,
    changes._changed_or_incomparable,
}

STEPS = [step for file in FILES for step in seams.functions_in(file) if step not in NO_STEPS]
STEPS += [Table.feed, Table.settle, RunningQuery.settle]

HAND_OVERS = [handles.Handles.commit, handles.Handles._commit]
HAND_OVERS += [transaction.WriteTransaction.commit]
"""Their last act commits, or hands a commit or its result to a thread: they have no after."""

PUBLISHING = [
    publisher.Publisher._publish,
    collection.CollectionState.announce_status,
    rows.CollectionRows.settle_queries,
    rows.CollectionRows.announce,
    rows.CollectionRows.wind_to,
    rows.CollectionRows._redraw,
    rows.CollectionRows._tell_listeners,
    rows.CollectionRows._tell_committed_listeners,
    cache.Cache.sweep,
    changes.describe,
    changes.make_change,
    Table.feed,
    Table.settle,
    RunningQuery.settle,
]
"""Closing publishes too, so it meets a fault in these again."""


class Injected(Exception):
    """Nothing in the package expects it."""


class Target(NamedTuple):
    step: object
    call: int
    """Counted from 1, from the start of the schedule."""
    when: Literal["before", "after", "from then on"]

    def __str__(self):
        return f"{seams.name_of(self.step)}, call {self.call}, {self.when}"


class Injector:
    """Counts the calls of some steps while it is armed, and raises at the target's."""

    def __init__(self, patch, steps, target=None):
        self._target = target
        self._db = None
        self._started = Counter()
        self.returned = []
        """The step and the number of each call that ended without raising."""
        self.fault = None
        self.persists = target is not None and target.when == "from then on"
        self.place = None
        for step in steps:
            seams.wrap(patch, step, self._wrapper(step))

    def arm(self, db):
        self._db = db

    def disarm(self):
        """A fault that persists goes on."""
        self._db = None

    def _wrapper(self, step):
        def plain(real, *args, **options):
            call = self._enter(step)
            result = real(*args, **options)
            self._leave(step, call)
            return result

        def generator(real, *args, **options):
            call = self._enter(step)
            yield from real(*args, **options)
            self._leave(step, call)

        async def coroutine(real, *args, **options):
            call = self._enter(step)
            result = await real(*args, **options)
            self._leave(step, call)
            return result

        if inspect.iscoroutinefunction(step):
            return coroutine
        return generator if inspect.isgeneratorfunction(step) else plain

    def _enter(self, step):
        if self.fault is not None and self.persists:
            raise self.fault.with_traceback(None)
        if self._db is None:
            return None
        self._started[step] += 1
        call = self._started[step]
        if self._target in [(step, call, "before"), (step, call, "from then on")]:
            self._raise()
        return call

    def _leave(self, step, call):
        if self._db is not None and call is not None:
            self.returned.append((step, call))
            if self._target == (step, call, "after"):
                self._raise()

    def _raise(self):
        self.fault = Injected(str(self._target))
        self.place = self._where()
        raise self.fault

    def _where(self):
        backend = self._db._backend
        thread = threading.current_thread()
        if thread is backend.handles.writer._thread:
            return "commit"
        if thread is not threading.main_thread():
            return "read"
        if _is_inside(Prediction.run):
            return "write's function"
        return "event" if backend.engine.publisher.lock.stamp is None else "read"


def _is_inside(function):
    frame = sys._getframe()
    while frame is not None and frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame is not None

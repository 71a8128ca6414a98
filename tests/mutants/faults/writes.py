"""Faults in deciding writes, and in taking in what others wrote."""

import asyncio

from msgspec.structs import replace

from localsync._backends.sqlite import ordering
from localsync._storage import commit, log
from localsync._writes.batch import Batch
from localsync._writes.pending import PendingWrite
from localsync._writes.queue import WriteQueue
from localsync._writes.rebase import Rebase
from localsync._writes.touch import Touch
from localsync._writes.writer import Writer
from tests import seams
from tests.mutants.planting import fault

SCHEDULES = "tests/schedules/test_schedules.py"
WRITES = "tests/collections/test_writes.py"
TRANSACTIONS = "tests/collections/test_transactions.py"
BURSTS = "tests/collections/test_bursts.py"
HANDLERS = "tests/collections/test_handlers.py"
LISTENERS = "tests/collections/test_listeners.py"
OVERTAKING = "tests/collections/test_overtaking.py"


@fault("success is reported before the commit", SCHEDULES)
def settle_when_sent(patch):
    def outcome(real, writer, write, inner, handle):
        while write.phase not in ("sent", "settled"):
            yield from write.progress(asyncio.get_running_loop())
        if write.phase == "sent" and write.prediction.error is None:
            return write.outcome()
        return (yield from real(writer, write, inner, handle))

    def move(real, write, how):
        real(write, how)
        write.wake()

    seams.wrap(patch, Writer.outcome, outcome)
    seams.wrap(patch, PendingWrite.move, move)


@fault("a prediction is not checked against storage", WRITES, around=commit.is_stale)
def forget_the_reads(real, news, name, store):
    return real(news, name, replace(store, reads={}))


@fault("a prediction is not checked against a catch-up", TRANSACTIONS, around=Touch.holds)
def compare_no_rows(real, touch, fingerprint):
    reads, touch.reads = touch.reads, {}
    try:
        return real(touch, fingerprint)
    finally:
        touch.reads = reads


@fault("a query's prediction survives new rows", TRANSACTIONS, around=commit.is_stale)
def forget_the_scan(real, news, name, store):
    return real(news, name, replace(store, scanned=False))


@fault("a rejected change is kept in a later write", HANDLERS, around=Rebase.note_failure)
def note_nothing(real, rebase, write):
    pass


@fault("writes that ride together share a refusal", BURSTS, around=Batch.size)
def count_no_riders(real, batch):
    return len(batch.writes)


@fault("a rider does not fail with its lead", BURSTS, around=WriteQueue._settle_riders)
def settle_as_stored(real, queue, lead):
    error, lead.error = lead.error, None
    real(queue, lead)
    lead.error = error


@fault("a gap in the log is ignored", LISTENERS, around=log._read_past_trimming)
def take_what_is_left(real, sql, cursor, end, logged):
    return log.Tail(end, logged)


@fault("overtaken news is taken for the newest", OVERTAKING, around=ordering.weigh)
def never_overtaken(real, *args):
    update = real(*args)
    return None if update is None else replace(update, overtaken=False)


@fault(
    "an overtaken commit is taken for the newest", OVERTAKING, around=ordering.is_commit_overtaken
)
def no_commit_overtaken(real, news, cursor):
    return False


@fault(
    "overtaken news of a stale commit is applied",
    "tests/schedules/test_overtaken.py",
    around=ordering.weigh,
)
def go_back(real, news, cursor, interests):
    return real(news, news.request.cursor, interests)

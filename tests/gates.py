"""Holds storage steps and handlers at gates, so that a test chooses the order of events.

Every SQLite step goes through `Worker.start`, and that is all that is patched. A step is held
by the name that the engine gives it: before it runs, and again before its result is reported.
Failures are real: a trigger aborts.
"""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager, closing
from functools import partial

import pytest

import localsync
from localsync._backends.sqlite import committer, handles
from localsync._backends.sqlite.worker import Worker
from localsync._storage.history import own_schema_change

PATIENCE = 15
"""Seconds after which something that must happen counts as never happening."""

_IDLE_TURNS = 12  # more turns of the loop than any chain of callbacks between two steps takes


class Unanswered(AssertionError):
    """Something that must happen did not."""


async def answered(awaitable, what="a caller"):
    """Await something, and fail the test, rather than hang it, if it never ends."""
    future = asyncio.ensure_future(awaitable)
    if not future.done():
        await asyncio.wait([future], timeout=PATIENCE)
    if not future.done():
        raise Unanswered(f"{what} was never answered")
    return future.result()


async def outcome(awaitable):
    """What an awaitable gives, or the error that it raises."""
    try:
        return await awaitable
    except Exception as error:
        return error


def raised(function, *args):
    """The error that a call raises, or None."""
    try:
        function(*args)
    except Exception as error:
        return error
    return None


def is_closure(error, reason):
    return isinstance(error, localsync.ConnectionClosedError) and error.reason == reason


class Step:
    """A commit or a read. `run` lets it happen in SQLite, and `report` tells the connection."""

    def __init__(self, gates, kind, worker, start, on_result, on_error):
        self._gates, self._start = gates, start
        self._on_result, self._on_error = on_result, on_error
        self.kind, self.worker = kind, worker
        self._real = None

    @property
    def has_run(self):
        return self._real is not None

    @property
    def result(self):
        """What it gave or raised, once it has run."""
        return self._real.exception() or self._real.result()

    async def run(self):
        self._begin()
        await self._gates.quiet()

    async def report(self):
        self.release()
        await self._gates.quiet()

    def release(self):
        self._gates.held.remove(self)
        self._begin()
        self._real.add_done_callback(self._pass_on)

    def _begin(self):
        if self._real is None:
            self._real = asyncio.get_running_loop().create_future()
            self._start(self._real.set_result, self._real.set_exception)

    def _pass_on(self, real):
        if error := real.exception():
            self._on_error(error)
        else:
            self._on_result(real.result())


class Gates:
    """The kinds of step are "commit", "read", and "catch-up": a read that nobody asked for."""

    def __init__(self, patch, keeps_lock):
        self.patch = patch
        """For changing again what `gated` has changed, so that it is undone in the right order."""
        self._keeps_lock = keeps_lock
        self.held = []
        self._holding = set()
        self._running = set()
        self._untold_commits = 0
        self._arrived = asyncio.Event()

    def hold(self, *kinds):
        self._holding.update(kinds)

    def let_pass(self, *kinds):
        """Hold no more of these. Those that are held stay so."""
        self._holding.difference_update(kinds)

    def open(self):
        self._holding.clear()
        for step in list(self.held):
            step.release()

    def find(self, kind):
        return next((step for step in self.held if step.kind == kind), None)

    async def arrival(self, kind):
        """The first held step of a kind, once there is one."""
        while (step := self.find(kind)) is None:
            self._arrived.clear()
            await answered(self._arrived.wait(), f"the wait for a {kind}")
        return step

    async def quiet(self):
        """Wait until all that can happen without opening a gate has happened."""
        turns = 0
        while turns < _IDLE_TURNS:
            turns += 1
            if self._running:
                await answered(asyncio.wait(list(self._running)), "a storage step")
                turns = 0
            await asyncio.sleep(0)

    def intercept(self, real, worker, on_result, on_error, *call, step=None):
        if step == "recall" and self._untold_commits:
            return  # on the real thread it would come after them, and find nothing to do
        if step == "commit":
            self._untold_commits += 1
            on_result, on_error = partial(self._tell, on_result), partial(self._tell, on_error)

        def start(on_result, on_error):
            running = asyncio.get_running_loop().create_future()
            self._running.add(running)

            def end(tell, outcome):
                if step == "commit" and not self._keeps_lock:
                    worker.run(lambda: None)  # the thread lets go only after it has answered
                self._running.remove(running)
                running.set_result(None)
                tell(outcome)

            real(worker, partial(end, on_result), partial(end, on_error), *call)

        if step in self._holding:
            self.held.append(Step(self, step, worker, start, on_result, on_error))
            self._arrived.set()
        else:
            start(on_result, on_error)

    def _tell(self, tell, outcome):
        self._untold_commits -= 1
        tell(outcome)


@asynccontextmanager
async def gated(name="app", *, keeps_lock=True, **options):
    """A connection, its gates, and a plain handle on its file.

    The test keeps time, not the clock. A stale commit keeps the write lock until it is reported,
    or without `keeps_lock` has given it up by the time that it has run.
    """
    with pytest.MonkeyPatch.context() as patch:
        gates, start = Gates(patch, keeps_lock), Worker.start
        patch.setattr(Worker, "start", lambda *call, **kw: gates.intercept(start, *call, **kw))
        patch.setattr(handles, "FIRST_PATIENCE", PATIENCE if keeps_lock else 0)
        patch.setattr(committer, "RERUN_SECONDS", PATIENCE)
        db = await localsync.connect(name, durability="normal", **options)
        with closing(PlainTool(db.path)) as tool:
            try:
                yield db, gates, tool
            finally:
                gates.open()
                await _close(db)


async def _close(db):
    try:
        await answered(db.close(), "close()")
    except Unanswered:
        db._backend._committer.idle.set()  # or the loop could never end, nor the failure be shown
        raise


class PlainTool:
    """The file as another SQLite program sees it. Once it has read, it holds off a delete."""

    def __init__(self, path):
        self.sql = sqlite3.connect(path, isolation_level=None, timeout=PATIENCE)
        self.sql.execute("PRAGMA synchronous = off")
        self.close = self.sql.close

    def raw_table(self, store):
        rows = self.sql.execute(f"SELECT key, value FROM {store}").fetchall()
        return {key: json.loads(value) for key, value in rows}

    def put(self, store, row):
        statement = f"INSERT INTO {store} VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = ?2"
        self.sql.execute(statement, [row["id"], json.dumps(row)])

    def is_locked_out(self):
        """A stale commit may keep the write lock until its second trip."""
        self.sql.execute("PRAGMA busy_timeout = 0")
        try:
            self.sql.executescript("BEGIN IMMEDIATE; ROLLBACK")
        except sqlite3.OperationalError:
            return True
        finally:
            self.sql.execute(f"PRAGMA busy_timeout = {PATIENCE * 1000}")
        return False

    def abort_writes(self, store, when="true", events=("insert", "update", "delete")):
        """As a change of our own, or the connection's next news would be a reload of everything."""
        self.sql.execute("BEGIN IMMEDIATE")
        with own_schema_change(self.sql):
            for event in events:
                self.sql.execute(
                    f"CREATE TRIGGER abort_{event}_{store} AFTER {event} ON {store} WHEN {when} "
                    "BEGIN SELECT RAISE(ABORT, 'aborted by a trigger'); END"
                )
        self.sql.commit()


def allow_plain_tool_in_listeners(watch):
    """A listener may look at the raw table, though localsync is then on the stack."""
    for function in watch.functions.values():
        function.can_block_in("tests/gates.py", "raw_table")


class Rejected(Exception):
    """What a handler raises to refuse a write."""


class HeldHandler:
    """An `on_write` that waits for its verdict. With `early` it accepts the write first."""

    def __init__(self, *, early=False):
        self._early = early
        self._verdict = asyncio.get_running_loop().create_future()
        self.state = "not asked"

    async def __call__(self, proposal):
        try:
            if self._early:
                self.state = "accepting"
                self.accepted = await outcome(proposal.accept())
            self.state = "waiting"
            approved = await asyncio.shield(self._verdict)
        except asyncio.CancelledError:
            self.state = "cancelled"
            raise
        self.state = "ended"
        if not approved:
            raise Rejected

    def end(self, *, approve=True):
        if not self._verdict.done():
            self._verdict.set_result(approve)


class Witness:
    """All that a collection publishes from now on, as the rows that each publication leaves."""

    def __init__(self, collection, rows, tool=None):
        self.shown, self.committed, self.statuses = [], [], []
        self.stored = []
        """The raw table at each committed publication."""
        collection.subscribe(_folding(self.shown, rows))
        collection.subscribe(_folding(self.committed, rows), committed=True)
        collection.on_status(self.statuses.append)
        if tool is not None:
            look = tool.raw_table
            collection.subscribe(
                lambda _: self.stored.append(look(collection.name)), committed=True
            )


def _folding(history, first):
    def hear(changes):
        rows = (history[-1] if history else first) | {c.key: c.row for c in changes}
        history.append({key: row for key, row in rows.items() if row is not None})

    return hear


def table(*rows):
    return {row["id"]: row for row in rows}

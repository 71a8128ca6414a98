"""A busier world, for seeded schedules: a story, with streams and live queries looking on.

A schedule chooses between the program's next lines, the other program's next commit, and running or
reporting any commit, read or catch-up that waits at a gate.
"""

import asyncio
import random
import shutil
from contextlib import asynccontextmanager

import pytest

import localsync
from localsync import F
from localsync._backends.sqlite import follower
from localsync._platform import doorbell
from localsync._storage.commit import Stale
from tests.gates import PATIENCE, HeldHandler, answered, gated, outcome


@asynccontextmanager
async def busy_world(template, story, note=""):
    shutil.copy(template, template.with_stem("app"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follower, "_LOOK_EVERY", 10 * PATIENCE)  # a ring stands in for the clock
        patch.setattr(follower, "_PATIENCE_WHILE_WRITING", 0)
        async with gated(keeps_lock=story.keeps_lock) as parts:
            world = BusyWorld(story, *parts)
            await world.set_up()
            try:
                yield world
            except AssertionError as error:
                error.add_note(f"{story.program.__name__}: {', '.join(world.taken)}. {note}")
                raise


def marks_in(rows):
    return {(row["id"], field) for row in rows for field in row if field not in ("id", "n")}


def _ending_of(start):
    """A future of a write's result, or of its error, which it may raise at the call."""
    try:
        return asyncio.ensure_future(outcome(start()))
    except Exception as error:
        ending = asyncio.get_running_loop().create_future()
        ending.set_result(error)
        return ending


def _is_failure(ending):
    return isinstance(ending, Exception) and not isinstance(ending, localsync.AlreadyCommittedError)


class BusyWorld:
    def __init__(self, story, db, gates, tool):
        self.db, self.gates, self.tool = db, gates, tool
        self._program = story.program(self)
        self._others = list(story.others)
        self._named = ["program"]
        self.taken = []
        self.writes = {}
        """For each mark, a future of its write's outcome."""
        self.reads = []
        self.watchers = []
        """Tasks that give how a stream or a live query ended."""
        self.status_errors = []
        self._results = {}
        self._theirs = set()
        self._committed = []
        self.overtaken = False
        """Whether newer news was taken in while a stale commit's result was held."""

    async def set_up(self):
        self.tool.abort_writes("a", "new.value LIKE '%refused%'", ["update"])
        self.a = await self.db.collection("a")
        self.a.subscribe(self._committed.extend, committed=True)
        self.watch_changes(self.a)
        self.watch_query(self.a.order_by(F.n).limit(2), self.a)
        await self.gates.quiet()
        self.gates.hold("commit", "read", "catch-up")

    # What a story can do

    def update(self, rows, key, mark=None):
        self._write(rows, lambda mark: rows.update(key, {mark: 1}, default={"n": key}), mark)

    def insert(self, rows, *keys):
        for key in keys:
            self._write(rows, lambda mark, key=key: rows.insert({"id": key, "n": key, mark: 1}))

    def update_first(self, rows, handler=None):
        """In a transaction that depends on the whole store."""

        def update(mark):
            rows.update(rows.order_by(F.n).first()["id"], {mark: 1})

        self._write(rows, lambda mark: self.db.transaction(lambda: update(mark), on_write=handler))
        return handler

    def update_with_handler(self, rows, key, *, early=False):
        handler = HeldHandler(early=early)

        def write(mark):
            return self.db.transaction(lambda: rows.update(key, {mark: 1}), on_write=handler)

        self._write(rows, write)
        return handler

    def replace(self, rows):
        self._write(rows, lambda mark: rows.replace([{"id": 1, "n": 1, mark: 1}]))

    def read(self, awaitable):
        self.reads.append(asyncio.ensure_future(outcome(awaitable)))

    def attempt(self, start):
        """A write that leaves no mark."""
        self.reads.append(_ending_of(start))

    def watch_changes(self, rows):
        async def watch():
            async with rows.changes() as stream:
                async for _ in stream:
                    pass

        self.watchers.append(asyncio.ensure_future(outcome(watch())))

    def watch_query(self, query, rows):
        """The query must give the store's first two rows."""

        async def watch():
            async with query.live() as live:
                live.subscribe(lambda changes: None)
                async for result in live:
                    self._results[task] = rows.name, result

        task = asyncio.ensure_future(outcome(watch()))
        self.watchers.append(task)

    def _write(self, rows, start, mark=None):
        mark = mark or f"mine{len(self.writes)}"
        rows.on_status(lambda _: self.status_errors.append(rows.error))
        self.writes[mark] = _ending_of(lambda: start(mark))

    # The schedule

    async def play(self, seed):
        choose = random.Random(seed).choice
        while events := self._choices():
            name = self._named.pop(0) if self._named else None
            if name not in events:
                name = choose(list(events))
            self.taken.append(name)
            await self._take(events[name])
        self.gates.open()

    async def _take(self, event):
        await event()
        await self.gates.quiet()
        commit = self.gates.find("commit")
        if commit and commit.has_run and isinstance(commit.result, Stale):
            self.overtaken |= self.db._backend._position.cursor > commit.result.news.head

    def _choices(self):
        events = {}
        if self._program is not None:
            events["program"] = self._go_on
        for kind in ("commit", "read", "catch-up"):
            if step := self.gates.find(kind):
                verb = "report" if step.has_run else "run"
                events[f"{verb} {kind}"] = getattr(step, verb)
        if self._others and not self.tool.is_locked_out():
            events["foreign commit"] = self._commit_elsewhere
        return events

    async def _go_on(self):
        try:
            self._named = next(self._program) or []
        except StopIteration:
            self._program = None

    async def _commit_elsewhere(self):
        self.tool.sql.executescript(f"BEGIN IMMEDIATE; {self._others.pop(0)} COMMIT;")
        self._theirs |= {mark for mark in self._stored_marks() if mark[2].startswith("theirs")}
        locks = self.db._backend.handles.paths.locks
        await asyncio.to_thread(doorbell.Bells(locks).ring, doorbell.ATTENTION)

    # What must hold at its end

    async def check_outcomes(self):
        """Each write succeeded exactly if it is in the file. Gives the errors of the others."""
        endings = {mark: await answered(task, mark) for mark, task in self.writes.items()}
        stored = self._stored_marks()
        assert self._theirs <= stored, "an update was lost"
        errors = {mark: end for mark, end in endings.items() if _is_failure(end)}
        mine = {field for _, _, field in stored if not field.startswith("theirs")}
        assert mine == endings.keys() - errors.keys(), f"untrue outcomes: {endings}"
        return list(errors.values())

    def check_never_went_back(self):
        """Of `a`, as its committed rows were published."""
        for change in self._committed:
            if change.previous and change.row:
                lost = marks_in([change.previous]) - marks_in([change.row])
                assert not lost, "an older row was published after a newer one"
        published = marks_in(change.row for change in self._committed if change.row)
        assert published <= marks_in(self.tool.raw_table("a").values())

    async def check_current(self):
        """An open connection shows what the file has."""
        await answered(self.db.refresh(), "refresh()")
        await self.gates.quiet()
        assert dict(self.a) == self.tool.raw_table("a")
        for task, (store, result) in self._results.items():
            if not task.done():
                rows = self.tool.raw_table(store)
                assert result == [rows[key] for key in sorted(rows)[:2]]

    def _stored_marks(self):
        stores = [name for (name,) in self.tool.sql.execute("SELECT name FROM _localsync_stores")]
        return {
            (store, *mark)
            for store in stores
            for mark in marks_in(self.tool.raw_table(store).values())
        }

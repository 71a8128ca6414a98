"""A connection to a database: its parts put together, and its life from opening to closing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeAlias, TypeVar

from localsync._backends.engine import Engine
from localsync._backends.sqlite.catalog import KnownStores
from localsync._backends.sqlite.committer import Committer
from localsync._backends.sqlite.expirer import Expirer
from localsync._backends.sqlite.follower import Follower
from localsync._backends.sqlite.handles import Handles
from localsync._backends.sqlite.position import Position
from localsync._backends.sqlite.readers import Lane, StoreLane
from localsync._backends.sqlite.reads import Reads
from localsync._backends.sqlite.replicated import KnownReplication
from localsync._backends.sqlite.snapshot import SqliteSnapshot
from localsync._errors import ConnectionClosedError, LocalSyncError, StorageError
from localsync._log import log
from localsync._query.indexes import Terms
from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._state.home import Home
from localsync._storage import tables
from localsync._storage.commit import Commit, Contradiction, Stored
from localsync._storage.importing import Import
from localsync._storage.layout import Catalog, check_key
from localsync._values.keys import Key
from localsync._values.records import Record
from localsync._values.rules import Rules

T = TypeVar("T")
Snapshot: TypeAlias = Callable[..., Awaitable[Any]]
"""Calls `function(connection, *args)` on one snapshot."""

# The loop holds tasks weakly, and a connection that its program let go of must still close.
_lives: set[asyncio.Task[None]] = set()


class SqliteBackend:
    def __init__(self, handles: Handles) -> None:
        self.handles = handles
        home = Home(asyncio.get_running_loop(), handles.forks)
        self.engine = Engine(handles.paths.name, home, self, self._commit_soon)
        self.stores = KnownStores(handles.catalog, on_change=self._stores_changed)
        collections = self.engine.collections
        self.replication = KnownReplication(handles.summary, collections)
        self._position = Position(handles.head, collections, self.stores, self.replication)
        self.reads = Reads(handles, self.engine, self._position)
        self._committer = Committer(handles, self.engine, self._position, self.stores, self.reads)
        self._expirer = Expirer(
            self.engine, self.stores, self.reads, self.carry_out, self.accompany
        )
        self._companions: set[asyncio.Task[None]] = set()

        life = self._live()
        life.send(None)  # into its `try`: a task that is cancelled before it starts runs no code
        task = home.spawn(life, Context())
        task.set_name(f"localsync connection to {handles.paths.name}")
        _lives.add(task)
        task.add_done_callback(_lives.discard)

    def declare(self, state: CollectionState, indexes: Iterable[Terms], rules: Rules) -> None:
        """Indexes are in memory for an eager collection, and in SQLite for an on-demand one."""
        declaration = self.stores.declarations[state.name]
        declaration.add_rules(rules)
        declaration.learn_rules(self.stores.catalog.get(state.name))
        if state.on_demand:
            declaration.add_indexes(indexes)
        else:
            for terms in indexes:
                state.declare_index(terms)

    # What collections ask of it

    async def load(self, state: CollectionState) -> None:
        try:
            await self._load(state)
        except Exception as error:
            with suppress(ConnectionClosedError), self.engine.publisher:
                if state.status.phase == "loading":  # or a replacement has made it ready
                    state.happen("fail", error)
                elif not isinstance(error, LocalSyncError):
                    log.exception("a load of %r failed after it was no longer needed", state.name)

    def retry(self, state: CollectionState) -> None:
        state.start("retry")

    async def refresh(
        self, needs: Needs, then: Callable[[], object] | None = None, *, urgent: bool = False
    ) -> None:
        await self.reads.refresh(needs, _urgent_lane(needs) if urgent else "ordinary", then)

    async def export(self, state: CollectionState) -> Mapping[Key, Record | None]:
        if state.on_demand:
            return await self.reads.read(tables.read_all_if_any, state.name)
        return state.rows.cache.records

    async def define(self, state: CollectionState) -> None:
        declaration = self.stores.declarations[state.name]
        wanted = declaration.wanted
        if self.stores.missing_definition(state) is not None:
            await self.engine.writer.visit(state)
            if not declaration.wanted.rules.covers(wanted.rules):
                raise declaration.refusal  # an earlier write met it
        declaration.note_accepted(wanted.rules)

    async def apply_rules(self, state: CollectionState) -> None:
        declaration = self.stores.declarations[state.name]
        if declaration.has_new_rules:
            await self.define(state)
            await self._expirer.sweep(state)

    def indexes_of(self, state: CollectionState) -> list[Terms]:
        return self.stores.declarations[state.name].indexes

    def is_whole(self, state: CollectionState) -> bool:
        return state.name not in self.stores.unlogged and not self.stores.missing_definition(state)

    def snapshot(self) -> SqliteSnapshot:
        return SqliteSnapshot(self.handles, self.engine, self.reads, self._position, self.stores)

    def halt(self, error: Exception) -> None:
        self._committer.halt(error)

    def _commit_soon(self) -> None:
        self._committer.wake()

    def _stores_changed(self) -> None:
        self._expirer.wake()

    async def _load(self, state: CollectionState) -> None:
        stored = self.stores.catalog.get(state.name)
        if stored is not None:
            check_key(state.name, stored.key, state.codec.key)
        while state.close_calls:  # that ends with this task's cancellation, or is given up
            self.engine.check_open()
            await state.status_published()
        await self.define(state)
        self._expirer.wake()
        await self._expirer.sweep(state)
        if state.on_demand:
            with self.engine.publisher:
                state.happen("ready")
        else:
            needs = Needs(whole={state}).unmet()
            await self.refresh(needs, then=lambda: state.happen("ready"))

    # What replication asks of it

    async def carry_out(self, change: Callable[..., T], *args: Any) -> T:
        """Commit `change(connection, *args)`, and follow it as any other process's commit."""
        result, is_logged = await self.reads.guarded(
            lambda: self.handles.carry_out(lambda sql: change(sql, *args))
        )
        if is_logged:
            await self.refresh(Needs(), urgent=True)
        return result

    async def compute(self, function: Callable[..., T], *args: Any) -> T:
        """Call a function that needs no file, but would stall the loop."""

        async def run() -> T:
            async with self.handles.readers.lend("urgent") as reader:
                return await reader.run(function, *args)

        return await self.reads.guarded(run)

    def accompany(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that closure cancels, and waits for before it lets go of the files."""
        task = self.engine.home.spawn(work, Context())
        self._companions.add(task)
        task.add_done_callback(self._companions.discard)
        return task

    # What the command line asks of it

    def catalog(self) -> Catalog:
        return dict(self.stores.catalog)

    async def follow_log(self, read: Callable[..., tuple[int, T]], *args: Any) -> AsyncIterator[T]:
        """Call `read(connection, position, stores, *args)` as the log grows, until closure raises.

        `stores` are those that there were by then. It gives the position that it has read up to,
        and what it found.
        """
        position = self.handles.head
        stores = frozenset(self.stores.catalog)
        warned: list[str] = []
        while True:
            if self.stores.unlogged != warned:
                warned = self.stores.unlogged
                _warn_of_missed_changes(warned)
            closure = self.engine.closure
            await _first_of(self._position.until_moved_from(position), closure.begun.wait())
            await self.refresh(Needs())  # or the cursor might stay behind, and this never wait
            position, found = await self.reads.read(read, position, stores, *args)
            stores = frozenset(self.stores.catalog)
            yield found

    async def lend_snapshot(self, lend: Callable[[Snapshot], object]) -> None:
        """Give `lend` one snapshot to read, and keep that open until the connection closes."""
        self.engine.check_open()
        async with self.handles.readers.lend("ordinary") as reader:
            sql = await reader.run(lambda: self.handles.connection_of(reader))
            await reader.run(lambda: sql.execute("BEGIN").close())

            async def read(function: Callable[..., T], *args: Any) -> T:
                return await self.reads.guarded(lambda: reader.run(function, sql, *args))

            lend(read)
            try:
                await self.engine.closure.begun.wait()  # and closing ends the transaction
            finally:
                sql.interrupt()

    async def import_rows(self, rows: Import) -> None:
        """Commit rows that are too many to predict. For a connection that writes nothing else.

        Raises `ValueError` if the file's stores contradict them.
        """
        self.engine.check_open()
        commit = Commit(self._position.request(Needs()), {}, lacks_rows=False, imported=rows)
        try:
            stored = await self.handles.commit_import(commit, self.engine.publisher.report_fault)
        except Contradiction as contradiction:
            raise contradiction.error from None
        assert isinstance(stored, Stored), "it read nothing, so it cannot be stale"
        if stored.fault is not None:
            log.warning("the rows are stored, but a step after that failed: %s", stored.fault)

    def hurry(self) -> None:
        """The program is ending: do not keep it waiting long for someone else's lock."""
        self.handles.hurry()

    # Its life

    async def _live(self) -> None:
        """A loop that ends cancels this, which closes the connection properly too."""
        try:
            await asyncio.sleep(0)
            await Follower(self.handles, self.engine, self.reads, self._committer).run()
        except Exception as fault:
            self.engine.publisher.report_fault(fault)
        finally:
            if not self.handles.forks.forked:
                if self.engine.closure.reason is None:
                    self.handles.hurry()
                    self.engine.shut("explicit")
                await self._wind_down()

    async def _wind_down(self) -> None:
        for task in self._companions:
            task.cancel()
        idle = self._committer.idle
        while not idle.is_set():
            self._committer.resume()
            try:
                await idle.wait()
            except asyncio.CancelledError:  # the loop is ending, and admitted writes still finish
                self.handles.hurry()
        self.handles.hurry()  # what may still wait for the lock is a repair, which no one needs
        while self._companions:
            with suppress(asyncio.CancelledError):
                await asyncio.wait(self._companions)
        try:
            await self.handles.close()
        except StorageError as error:
            log.warning("could not tidy up after closing: %s", error)
        finally:
            self.engine.finish()


def _urgent_lane(needs: Needs) -> Lane:
    """Of several stores' lanes any will do, as the write uses them all."""
    names = [state.name for state in needs.read_at_length]
    return StoreLane(min(names)) if names else "urgent"


def _warn_of_missed_changes(unlogged: list[str]) -> None:
    for store in unlogged:
        log.warning(
            "the store %r lacks a trigger, so its changes may not show; "
            "`localsync check --repair` puts that back",
            store,
        )


async def _first_of(*waits: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()

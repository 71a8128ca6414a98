"""One connection of a machine, used through the public API, with all that it shows recorded."""

import asyncio
from contextlib import AsyncExitStack, suppress

import localsync
from tests.gates import answered
from tests.replication.histories import model
from tests.replication.histories.events import Broke, Confirmed, Kept, Listed, Saw, Withdrew, Wrote
from tests.replication.histories.network import ON_PURPOSE, as_sent
from tests.replication.servers import KEYS, key_of

STORES = ("items", "seats")


def by_place(store, rows):
    return {(store, key_of(store, row)): row for row in rows}


class Connection:
    def __init__(self, history, file):
        self.history, self.file = history, file
        self.number = history.now()
        self.replication = None
        self.stores = {}
        self._eager = ()
        self._writing = 0
        self._tasks = []
        self._stack = AsyncExitStack()

    async def open(self, directory, modes):
        connecting = localsync.connect("app", directory=directory, durability="normal")
        self.db = await self._stack.enter_async_context(connecting)
        for store, mode in zip(STORES, modes, strict=True):
            self.stores[store] = await self.db.collection(store, key=KEYS[store], mode=mode)
        self._eager = tuple(s for s, mode in zip(STORES, modes, strict=True) if mode == "eager")
        for store in STORES:
            if store in self._eager:
                self._listen(store)
            else:
                await self._watch_live(store)
        return self

    async def replicate(self, remote):
        merge = dict.fromkeys(STORES, model.MERGE)
        stores = list(self.stores.values())
        self.replication = await self.db.replicate(remote, stores, merge=merge, poll=3600)
        self.replication.on_status(self._hear_status)

    async def close(self):
        await answered(self._stack.aclose(), "close()")
        await answered(asyncio.gather(*self._tasks), "a wait on a closed connection")

    async def look_away(self):
        """Record nothing while the file is replaced. What was awaited of it is given up."""
        self.file = None
        for task in self._tasks:
            task.cancel()
        for outcome in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        self._tasks.clear()

    async def look_again(self, file):
        await self.db.refresh()
        self.file, self.number = file, self.history.now()
        await self.refresh()

    # Reading

    def _saw(self, reader, stores, rows, *, since=None, **facts):
        if self.file is None:
            return
        who = {"file": self.file, "connection": self.number, "reader": (self.number, reader)}
        self.history.record(
            Saw(**who, stores=stores, rows=rows, since=since or self.number, **facts)
        )

    def _listen(self, store):
        rows = {}

        def hear(changes):
            nonlocal rows
            rows = model.with_changes(rows, {(store, each.key): each.row for each in changes})
            self._saw("eager", (store,), rows)
            if not self._writing:  # or there would be predictions on top
                shown = {(s, key): row for s in self._eager for key, row in self.stores[s].items()}
                self._saw("eager", self._eager, shown)

        self.stores[store].subscribe(hear, committed=True, initial=True)

    async def _watch_live(self, store):
        def hear(changes):
            if not self._writing:
                self._saw(store, (store,), by_place(store, live.rows))

        live = await self._stack.enter_async_context(self.stores[store].live())
        live.subscribe(hear)

    def _hear_status(self, status):
        if status.error is not None and ON_PURPOSE not in status.error:
            self.history.record(Broke(why=f"the status has the error {status.error!r}"))

    async def look(self, *, since, **facts):
        """Read each store's committed rows. They must include all that the file had at `since`."""
        rows = {}
        for store, collection in self.stores.items():
            began = self.history.now()
            some = by_place(store, await collection.export())
            self._saw(began, (store,), some, since=since, began=began, **facts)
            rows |= some
        return rows

    async def refresh(self):
        since = self.history.now()
        await self.db.refresh()
        return await self.look(since=since)

    async def unsent(self):
        mutations = await self.replication.unsent(limit=10_000)
        self.history.record(Listed(file=self.file, mutations=[*map(as_sent, mutations)]))
        return mutations

    async def rejections(self):
        rejections = await self.replication.rejections()
        for each in rejections:
            rows = {(s, key): row for s in each.rows for key, row in each.rows[s].items()}
            self.history.record(Kept(file=self.file, id=each.mutation.id, rows=rows))
        return rejections

    async def withdraw(self, mutation):
        event = self.history.record(Withdrew(file=self.file, id=mutation.id))
        await self.replication.withdraw(mutation)
        event.ended = self.history.now()

    # Waits, which may outlast a step of the history

    def in_background(self, wait, *arguments):
        async def until_closed():
            with suppress(localsync.ConnectionClosedError):
                await wait(*arguments)

        self._tasks.append(task := asyncio.create_task(until_closed()))
        return task

    async def sync(self):
        since = self.history.now()
        await self.replication.sync()
        return await self.look(since=since, synced=True)

    async def confirm(self, write, event):
        try:
            await self.replication.confirm(write)
            code = None
        except localsync.RejectedError as error:
            code = error.rejection.refusal.code
        self.history.record(Confirmed(write=event.at, code=code))
        await self.look(since=event.at, confirmed=event.at)

    # Writing

    def begin(self, start, style, **facts):
        """Start a write now. Gives it, its event, and a coroutine that records its outcome."""
        event = Wrote(file=self.file, connection=self.number, style=style, **facts)
        self.history.record(event)
        self._writing += 1
        write = start()
        return write, event, self._finish(write, event)

    async def _finish(self, write, event):
        try:
            result = await answered(write, "a write")
        except (localsync.KeyNotFoundError, localsync.DuplicateKeyError):
            event.stored = False
        else:
            event.stored = True
            if isinstance(result, tuple):  # a transaction tells what its last run did
                event.calls, event.read, event.stored = result
        event.ended = self.history.now()
        self._writing -= 1

    def write(self, call, *, bare):
        """One call outside a transaction. A bare update is by a mapping, and has no gains."""
        is_checked = call.kind == "insert" or (call.kind == "update" and not bare)
        style = "checked" if is_checked else "bare"
        return self.begin(lambda: self._call(call, by_function=not bare), style, calls=[call])

    def put_many(self, calls):
        [store] = {call.place[0] for call in calls}
        rows = [call.fields for call in calls]
        return self.begin(lambda: self.stores[store].put_many(rows), "bare", calls=calls)

    def transaction(self, choices):
        """Each choice is a call to make if its row is there, and another if it is not."""

        def run():
            calls, read = [], {}
            for if_there, if_not in choices:
                row = self._get(if_there.place)
                read.setdefault(if_there.place, row)
                calls.append(if_not if row is None else if_there)
                self._call(calls[-1], by_function=bool(calls[-1].gains))
            return calls, read, any(self._get(place) != row for place, row in read.items())

        likely = [if_there for if_there, _ in choices]  # all that is known, if a kill comes first
        return self.begin(lambda: self.db.transaction(run), "checked", calls=likely)

    def retry(self, rejection, *, force):
        def start():
            return self.replication.retry(rejection, force=force)

        return self.begin(start, "force" if force else "retry", retries=rejection.mutation.id)

    def _get(self, place):
        store, key = place
        return self.stores[store].get(key)

    def _call(self, call, *, by_function):
        store, key = call.place
        collection = self.stores[store]

        def edit(row):
            new = model.edited(row, call.fields, call.gains)
            row.clear()
            row.update(new)

        if call.kind == "delete":
            return collection.delete(key)
        if call.kind != "update":
            return getattr(collection, call.kind)(call.fields)
        fields = {n: localsync.MISSING if v == model.ABSENT else v for n, v in call.fields.items()}
        return collection.update(key, edit if by_function else fields)

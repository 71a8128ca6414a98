"""The program of one of a machine's two processes. It writes and reads until it is told to stop."""

import asyncio
import itertools
from contextlib import suppress
from random import Random

import localsync
from e2e.fleet import shop
from e2e.fleet.history import id_of
from e2e.fleet.readers import READERS
from e2e.fleet.writes import Planner
from localsync import F
from localsync.http import Http

MERGE = {store: dict.fromkeys(fields, "add") for store, fields in shop.ADDED.items()}
HTTP_TIMEOUT = 4
IDS_OF_A_PROCESS = 1_000_000


class Till:
    def __init__(self, record, seed, number, machine, mode, folder, url):
        self._record, self._machine, self._mode, self._folder = record, machine, mode, folder
        self._shop = shop.MACHINES[machine]
        self._draw = Random(seed)
        self._ids = itertools.count(number * IDS_OF_A_PROCESS)
        headers = {"Authorization": f"Bearer {machine}"}
        self._remote = Http(url, headers=headers, timeout=HTTP_TIMEOUT)
        self._last_summaries = {}
        self._is_calm = False
        self._has_finished = asyncio.Event()

    async def run(self):
        while True:
            try:
                await self._use_a_connection()
            except* localsync.ConnectionClosedError:
                if self._db.close_reason != "restore":
                    raise

    async def _use_a_connection(self):
        # A stopped neighbour may hold the write lock for any time.
        connecting = localsync.connect("till", directory=self._folder, timeout=None)
        async with connecting as self._db:
            stores = {name: self._db.collection(name, mode=self._mode) for name in shop.STORES}
            self._stores = {name: await store for name, store in stores.items()}
            collections = list(stores.values())
            self._replication = await self._db.replicate(self._remote, collections, merge=MERGE)
            await self._replication.wait_loaded()
            self._planner = Planner(self._db, stores, self._shop, self._draw)
            self._reader = READERS[self._mode](self._db, stores, self._shop, self._saw)
            async with self._reader.listening():
                self._note("ready")
                await self._work()
                await self._db.wait_closed()

    async def _work(self):
        weights = {self._write: 80, self._reader.read: 14, self._withdraw: 3, self._begin_sync: 3}
        async with asyncio.TaskGroup() as self._tasks:
            while not self._is_calm:
                [action] = self._draw.choices(list(weights), list(weights.values()))
                await action()
                # It slows down as its outbox grows, or a busy computer would never catch up.
                longest_pause = 0.2 + 0.02 * self._replication.status.unsent
                await asyncio.sleep(self._draw.uniform(0, longest_pause))
        self._has_finished.set()

    async def _write(self):
        id = next(self._ids)
        plan = self._planner.plan(id)
        self._note("begin", id=id, kind=plan.kind, effects=plan.effects)
        try:
            await (write := plan.make())
        except (localsync.KeyNotFoundError, localsync.ConnectionClosedError) as error:
            self._note("failed", id=id, why=type(error).__name__)
            if isinstance(error, localsync.ConnectionClosedError):
                raise
        else:
            self._note("stored", id=id)
            if self._draw.random() < 0.5:
                self._meanwhile(self._confirm, id, plan.kind, write)

    async def _confirm(self, id, kind, write):
        try:
            await self._replication.confirm(write)
        except localsync.RejectedError as error:
            self._note("confirmed", id=id, kind=kind, refusal=error.rejection.refusal.code)
        else:
            self._note("confirmed", id=id, kind=kind, refusal=None)

    async def _withdraw(self):
        for mutation in (await self._replication.unsent())[-1:]:
            self._note("withdrawing", id=id_of(mutation), alias=mutation.id)
            await self._replication.withdraw(mutation)

    async def _begin_sync(self):
        self._meanwhile(self._sync)

    def _meanwhile(self, wait, *arguments):
        """A closure is left for the main loop to meet, or the group would cancel it in a write."""

        async def until_closed():
            with suppress(localsync.ConnectionClosedError):
                await wait(*arguments)

        self._tasks.create_task(until_closed())

    async def _sync(self):
        call = next(self._ids)
        self._note("syncing", call=call)
        await self._replication.sync()
        self._note("synced", call=call)

    def _saw(self, how, rows, pending=()):
        summary = {**shop.summarize(rows), "pending": list(pending)}
        if summary != self._last_summaries.get(how):
            self._last_summaries[how] = summary
            self._note("saw", reader=f"{self._mode} {how}", summary=summary)

    def _note(self, event, **facts):
        self._record.add(event, machine=self._machine, mode=self._mode, **facts)

    # What the test asks of it

    async def back_up(self, path):
        self._note("backing up")
        await self._db.backup(path)

    async def list_what_a_restore_may_wipe_out(self):
        self._note("listing")
        # In this order, since a write may be rejected between the two.
        unsent = await self._unsent()
        self._note("listed", ids=unsent + [id for id, _ in await self._rejections()])

    async def calm_down(self):
        self._is_calm = True
        await self._has_finished.wait()
        await self._sync()

    async def report(self, edition):
        """It does not `sync`: the last change must arrive by itself."""
        await self._stores["posters"].where(F.edition == edition).wait()
        self._note(
            "final",
            rows={name: await store.export() for name, store in self._stores.items()},
            heard=self._reader.heard(),
            rejections=await self._rejections(),
            unsent=await self._unsent(),
        )

    async def _unsent(self):
        return [id_of(each) for each in await self._replication.unsent(IDS_OF_A_PROCESS)]

    async def _rejections(self):
        kept = await self._replication.rejections()
        return [(id_of(each.mutation), each.refusal.code) for each in kept]

"""Plays a seeded history on real collections and on the model, and compares all that they give."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress

import localsync
from tests.gates import Rejected, answered
from tests.query import build, model
from tests.query.grammar import Grammar

MODES = {
    "memory": ["memory"],
    "eager": ["eager"],
    "on-demand": ["on-demand"],
    "mixed": ["eager", "on-demand"],
}


async def play(place, seed, steps=10):
    draw = Grammar(random.Random(f"{place} {seed}"), MODES[place])
    async with AsyncExitStack() as stack:
        history = History(draw, stack)
        try:
            await history.open(None if place == "memory" else f"app-{seed}")
            for _ in range(steps):
                await history.step()
        except Exception as error:
            lines = [f"{place}, seed {seed}", *draw.stores.values(), *history.log]
            error.add_note("\n".join(map(str, lines)))
            raise


class History:
    def __init__(self, draw, stack):
        self.draw, self.stack = draw, stack
        self.tables = {name: {} for name in draw.stores}
        self.defaults = {name: store.defaults for name, store in draw.stores.items()}
        self.db = None
        self.ours, self.theirs = {}, {}
        """The collections under test, and those of another connection, which has no schemas."""
        self.lives = []
        self.log = []

    async def open(self, name):
        stores = self.draw.stores.values()
        if name is None:
            for store in stores:
                made = localsync.memory_collection(store.name, **build.options(store))
                self.ours[store.name] = made
        else:
            enter = self.stack.enter_async_context
            self.db = await enter(localsync.connect(name, durability="normal"))
            other = await enter(localsync.connect(name, durability="normal"))
            for store in stores:
                self.theirs[store.name] = other.collection(
                    store.name, key=store.key, mode="on-demand"
                )
        for store in stores:
            filling = ("put", store.name, self.draw.filling(store))
            await self.start(filling, self.theirs or self.ours)[0]
            if self.db:
                self.ours[store.name] = await self.db.collection(
                    store.name, mode=store.mode, **build.options(store)
                )
        for _ in range(4):
            await self.watch(self.draw.pipeline(self.tables))

    async def step(self):
        steps = [self.burst, self.burst, self.drain, self.race, self.race, self.page, self.replace]
        if self.db:
            steps += [self.transaction, self.transaction, self.foreign, self.stale, self.undecided]
        step = self.draw.pick(steps)
        self.log.append(step.__name__)
        await step()
        await self.check()

    # Comparing

    def expect(self, action):
        self.log.append(action)
        return model.perform(action, self.tables, self.defaults)

    def start(self, action, collections=None):
        """Gives its `Write`, and what that must give."""
        return build.perform(action, collections or self.ours), self.expect(action)

    async def finish(self, *started):
        for write, expected in started:
            agree(await answered(write), expected)

    def snapshot(self):
        return {name: dict(rows) for name, rows in self.tables.items()}

    async def watch(self, pipeline):
        self.log.append(("live", pipeline))
        live = await self.stack.enter_async_context(build.query(pipeline, self.ours).live())
        self.lives.append((pipeline, live))
        return live

    async def refresh(self):
        if self.db:
            await answered(self.db.refresh())

    async def check(self):
        """Every live query, and afresh one of those and two new ones."""
        for pipeline, live in self.lives:
            agree(live.rows, model.rows(pipeline, self.tables), "live", pipeline)
        new = [self.draw.pipeline(self.tables) for _ in range(2)]
        for pipeline in [self.draw.pick(self.lives)[0], *new]:
            query, expected = build.query(pipeline, self.ours), model.rows(pipeline, self.tables)
            if self.is_in_memory and self.draw.chance(0.4):
                agree(query.all(), expected, "all", pipeline)
                agree(query.count(), len(expected), "count", pipeline)
            else:
                agree(await answered(query.fetch()), expected, "fetch", pipeline)

    @property
    def is_in_memory(self):
        return all(store.mode != "on-demand" for store in self.draw.stores.values())

    # The steps

    async def burst(self):
        """Writes that build on each other before any is stored."""
        started = self.draw.some(lambda: self.start(self.draw.write(self.tables)), 1, 4)
        if self.is_in_memory:
            await self.check()
        await self.finish(*started)

    async def drain(self):
        """Takes rows from the front of a live query, until it must have read further."""
        store = self.draw.stores["a"]
        filters, terms = self.draw.served(store)
        front = ("a", *filters[:1], ("order_by", terms), ("limit", 2))
        live = await self.watch(front)
        for _ in range(3):
            await self.finish(self.start(self.draw.query_write((*front[:-1], ("limit", 5)))))
            agree(live.rows, model.rows(front, self.tables), "live", front)
        await self.finish(self.start(("put", "a", self.draw.filling(store))))

    async def replace(self):
        store = self.draw.pick(list(self.draw.stores.values()))
        by = self.theirs if self.draw.chance(0.5) else self.ours
        await self.finish(self.start(("replace", store.name, self.draw.filling(store)), by))
        await self.refresh()

    async def foreign(self):
        for change in self.draw.some(self.draw.change, 1, 3):
            await self.finish(self.start(change, self.theirs))
        await self.refresh()

    async def stale(self):
        """A query's write is decided on a commit that this connection may not have heard of."""
        store = self.draw.pick(list(self.draw.stores.values()))
        write = self.draw.query_write(self.draw.stored(store, self.tables))
        for rows in (self.draw.filling(store), self.draw.rows(store, 2)):
            await self.finish(self.start(("put", store.name, rows), self.theirs))
            await self.finish(self.start(write), self.start(write))
        await self.refresh()

    async def transaction(self):
        draw, before = self.draw, self.snapshot()
        kinds = draw.some(lambda: draw.pick([draw.write, draw.read]), 1, 4)
        actions = [kind(self.tables) for kind in (draw.write, *kinds, draw.read)]
        expected = [self.expect(action) for action in actions]
        gives_up = draw.chance(0.2)

        def run():
            results = [build.perform(action, self.ours) for action in actions]
            if gives_up:
                raise Rejected
            return results

        with suppress(Rejected):
            results = await answered(self.db.transaction(run))
            for action, result, wanted in zip(actions, results, expected, strict=True):
                is_write = isinstance(result, localsync.Write)
                agree(await answered(result) if is_write else result, wanted, action)
        if gives_up:
            self.tables = before

    async def undecided(self):
        """A write shows while its handler waits, on top of what others commit meanwhile.

        The writes behind it are decided with it or without it, as the handler says.
        """
        draw, asked, verdict = self.draw, asyncio.Event(), asyncio.Event()
        committed, approves = self.snapshot(), draw.chance(0.5)
        actions = draw.some(draw.change, 1, 4)
        for action in actions:
            self.expect(action)
        if model.same(self.tables, committed):  # so its handler might not be asked
            self.tables = committed
            return
        touched = {(name, key) for action in actions for name, key in keys_of(action)}

        async def handler(proposal):
            asked.set()
            await verdict.wait()
            if not approves:
                raise Rejected

        def run():
            for action in actions:
                build.perform(action, self.ours)

        write = self.db.transaction(run, on_write=handler)
        try:
            await answered(asked.wait())
            for change in draw.some(draw.change, 0, 3):
                if touched.isdisjoint(keys_of(change)):
                    model.perform(change, committed, self.defaults)
                    await self.finish(self.start(change, self.theirs))
            await self.refresh()
            await self.watch(draw.pipeline(self.tables))
            await self.check()
            behind = [draw.write(self.tables) for _ in range(2)]
            writes = [build.perform(action, self.ours) for action in behind]
        finally:
            verdict.set()
        with suppress(Rejected):
            await answered(write)
        if not approves:
            self.log.append("rejected")
            self.tables = committed
        await self.finish(*zip(writes, map(self.expect, behind), strict=True))
        await self.refresh()

    async def race(self):
        """Rows change while a query is read. Whatever it gives is true of one moment."""
        draw, moments = self.draw, [self.snapshot()]
        pipeline = draw.pipeline(self.tables)
        by = self.theirs if draw.chance(0.4) and self.db else self.ours
        changes, shown = draw.some(draw.change, 2, 6), []
        if draw.chance(0.3):
            store = draw.stores[pipeline[0]]
            changes[draw.pick([0, 1])] = ("replace", store.name, draw.filling(store))

        async def follow():
            live = await self.watch(pipeline)
            shown.append(live.rows)
            return live.subscribe(lambda _: shown.append(live.rows))

        fetching = asyncio.ensure_future(build.query(pipeline, self.ours).fetch())
        following = asyncio.ensure_future(follow())
        started = []
        for change in changes:
            for _ in range(draw.pick([1, 2, 4, 9])):
                await asyncio.sleep(0)
            started.append(self.start(change, by))
            moments.append(self.snapshot())
            shows_at_once = by is self.ours and self.is_in_memory and change[0] != "replace"
            if not shows_at_once:
                await self.finish(started.pop())
        await self.finish(*started)
        fetched, unsubscribe = await answered(asyncio.gather(fetching, following))
        await self.refresh()
        unsubscribe()
        results = [model.rows(pipeline, tables) for tables in moments]
        assert any(model.same(build.plain(fetched), rows) for rows in results), (fetched, results)
        for rows in map(build.plain, shown):  # which never go back
            while results and not model.same(rows, results[0]):
                del results[0]
            assert results, (pipeline, rows)

    async def page(self):
        """Paging gives each row once that stays as it is, whatever becomes of the others."""
        draw = self.draw
        store = draw.stores[draw.pick("aab")]
        filters, terms = draw.served(store)
        pipeline = (store.name, *filters[:1], ("order_by", terms))
        self.log.append(pipeline)
        ordered, size = build.query(pipeline, self.ours), store.size // 8 + draw.pick([1, 2])
        unchanged, given, last = dict(model.run(pipeline, self.tables)), [], None
        while page := await answered(ordered.after(last).limit(size).fetch()):
            given += build.plain(page)
            assert len(given) < 20 * store.size, "the pages have no end"
            last = page[-1]
            change = ("put", store.name, draw.rows(store, 1))
            if draw.chance(0.3):
                change = ("delete_key", store.name, store.key_of(given[-1]))
            await self.finish(self.start(change))
            for _, key in keys_of(change):
                unchanged.pop(key, None)
        agree([row for row in given if store.key_of(row) in unchanged], list(unchanged.values()))


def keys_of(change):
    kind, store, what = change
    return [(store, key) for key in (what if kind == "put" else [what])]


def agree(found, expected, *context):
    found = build.plain(found)
    assert model.same(found, expected), f"{context}\n   found {found}\nexpected {expected}"

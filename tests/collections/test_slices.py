"""Large work is done in slices, between which the loop goes on. Nothing here is timed.

Slices are made small, and work is counted in the rows that a schema validates within one turn.
"""

import asyncio
import gc
import json
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

import localsync
from localsync import ConnectionClosedError, F, NotReadyError
from localsync._query import pace
from localsync._query.indexes import OrderedIndex
from localsync._state.cache import Cache
from localsync._state.describer import Describer
from tests import seams
from tests.gates import answered, is_closure, outcome

ROWS = 1200
SLICE = 50
FEW = 8 * SLICE
"""A slice may go through the old rows and the new, for several readers."""


class Meter:
    """A schema that counts the rows which it is made from."""

    def __init__(self):
        self.total = 0
        self.places = set()

        @dataclass
        class Item:
            id: int
            n: int

            def __post_init__(item):
                self.total += 1
                self.places.add((threading.current_thread(), gc.isenabled()))

        self.schema = Item

    @asynccontextmanager
    async def in_slices(self):
        """The block must go through the rows, and never through many in one turn."""
        totals = [self.total]

        async def tick():
            while True:
                await asyncio.sleep(0)
                totals.append(self.total)

        ticking = asyncio.create_task(tick())
        try:
            yield
        finally:
            ticking.cancel()
        assert self.total - totals[0] >= ROWS
        assert max(b - a for a, b in zip(totals, [*totals[1:], self.total], strict=True)) <= FEW
        assert self.places == {(threading.main_thread(), True)}

    async def until(self, rows):
        goal = self.total + rows
        await until(lambda: self.total >= goal)

    def cost_of(self, read):
        before = self.total
        read()
        return self.total - before


@pytest.fixture
def meter(monkeypatch):
    monkeypatch.setattr(pace, "_FEWEST", SLICE)
    monkeypatch.setattr(pace, "_FIRST", SLICE)
    monkeypatch.setattr(pace, "_MOST", SLICE)
    return Meter()


async def until(holds):
    async def spin():
        while not holds():
            await asyncio.sleep(0)

    await answered(spin())


def numbers(shift=0):
    return {key: key * 7 % ROWS + shift for key in range(ROWS)}


def rows_of(model):
    return [{"id": key, "n": n} for key, n in model.items()]


def commit(tool, model, store="items"):
    tool.sql.execute("BEGIN IMMEDIATE")
    tool.sql.executemany(
        f"INSERT INTO {store} VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = ?2",
        [(row["id"], json.dumps(row)) for row in rows_of(model)],
    )
    tool.sql.commit()


async def filled(db, meter, **options):
    """A collection that is not loaded yet, of a store that has `numbers()`."""
    untyped = db.collection("items")
    await untyped.put_many(rows_of(numbers()))
    await untyped.close()
    return db.collection("items", schema=meter.schema, **options)


def in_index(items):
    return items.index(F.n).range()


def by_number(model):
    return sorted(model, key=lambda key: (model[key], key))


def fold(model, changes):
    for change in changes:
        assert model.pop(change.key, None) == (change.previous and change.previous.n)
        if change.row is not None:
            model[change.key] = change.row.n


def follow(items, model, **options):
    """The rows after each call of a listener. Each call must build on the one before."""
    history = [model]

    def hear(changes):
        history.append(dict(history[-1]))
        fold(history[-1], changes)

    items.subscribe(hear, **options)
    return history


# Indexes


@pytest.mark.parametrize("loaded_first", [False, True])
async def test_awaiting_a_collection_builds_its_indexes_in_slices(db, meter, loaded_first):
    items = await filled(db, meter)
    if loaded_first:
        await items
    async with meter.in_slices():
        await db.collection("items", indexes=[F.n, (F.n * 2, F.id)])
    assert meter.cost_of(lambda: in_index(items)) == 0
    assert in_index(items) == by_number(numbers())


async def test_asking_for_an_index_builds_it_at_once(db, meter):
    items = await (await filled(db, meter))
    assert meter.cost_of(lambda: items.index(F.n)) == ROWS


@pytest.mark.parametrize("method", ["put_many", "replace"])
@pytest.mark.parametrize("stored", [False, True])
async def test_a_large_write_returns_with_the_indexes_built(db, meter, method, stored):
    make = db.collection if stored else localsync.memory_collection
    items = await make("items", schema=meter.schema, indexes=[F.n])
    write = getattr(items, method)(rows_of(numbers()))
    async with meter.in_slices():
        await write
    assert meter.cost_of(lambda: in_index(items)) == 0


@pytest.mark.parametrize("first", [{}, {-1: 0}])
async def test_a_sources_rows_are_indexed_with_no_one_waiting(meter, first):
    async def source(sync):
        for model in (first, numbers()):
            with sync.batch() as batch:
                for row in rows_of(model):
                    batch.put(row)

    items = localsync.memory_collection("items", schema=meter.schema, indexes=[F.n], source=source)
    async with items.changes():  # which starts it, and is never read
        await until(lambda: meter.total)
        async with meter.in_slices():
            await meter.until(ROWS)
    assert meter.cost_of(lambda: in_index(items)) == 0


async def test_a_refresh_returns_with_the_indexes_built(behind, meter):
    items = await (await filled(behind.db, meter, indexes=[F.n]))
    commit(behind.tool, numbers(1))
    async with meter.in_slices():
        await behind.db.refresh()
    assert meter.cost_of(lambda: in_index(items)) == 0


async def test_small_writes_and_reads_by_key_do_not_wait_for_an_index_and_are_not_lost(meter):
    items = localsync.memory_collection("items", schema=meter.schema, indexes=[F.n])
    model = numbers() | {key: key for key in range(ROWS, 2 * ROWS)}
    large = items.put_many(rows_of(model))
    before = meter.total
    await items.update(0, {"n": -1})
    await items.delete(2 * ROWS - 1)
    assert (await items.fetch(0)).n == -1
    assert meter.total - before <= FEW
    model[0] = -1
    del model[2 * ROWS - 1]
    for key in range(1, 2 * ROWS, 200):
        model[key] = -key
        await items.put({"id": key, "n": -key})
    await large
    assert in_index(items) == by_number(model)


async def test_a_wait_for_indexes_ends_though_large_writes_keep_coming(meter):
    items = localsync.memory_collection("items", indexes=[F.n])
    waiting = asyncio.ensure_future(items.put_many(rows_of(numbers())))
    for shift in range(1, 20):
        items.put_many(rows_of(numbers(shift)))
        for _ in range(40):
            await asyncio.sleep(0)
        if waiting.done():
            return
    pytest.fail("it waited for later writes")


async def test_a_cancelled_wait_leaves_the_indexes_to_the_background(db, meter):
    items = await filled(db, meter, indexes=[F.n])
    waiting = asyncio.ensure_future(items)
    await meter.until(SLICE)
    waiting.cancel()
    await until(lambda: meter.total == ROWS)
    assert in_index(items) == by_number(numbers())


async def test_closing_ends_the_building_of_indexes_and_they_still_answer(db, meter):
    items = await filled(db, meter, indexes=[F.n])
    waiting = asyncio.ensure_future(outcome(items))
    await meter.until(SLICE)
    await db.close()
    assert is_closure(await answered(waiting), "explicit")
    assert meter.total <= FEW
    assert await asyncio.to_thread(in_index, items) == by_number(numbers())


async def test_closing_a_collection_ends_the_wait_for_its_indexes(db, meter):
    items = await filled(db, meter, indexes=[F.n])
    waiting = asyncio.ensure_future(outcome(items))
    await meter.until(SLICE)
    await items.close()
    assert isinstance(await answered(waiting), NotReadyError)


def test_indexes_are_built_in_the_next_loop_if_the_first_ends(meter):
    items = localsync.memory_collection("items", schema=meter.schema, indexes=[F.n])

    async def write():
        items.put_many(rows_of(numbers()))

    asyncio.run(write())
    asyncio.run(items.preload())
    assert meter.cost_of(lambda: in_index(items)) == 0
    assert in_index(items) == by_number(numbers())


FORK_WHILE_A_THREAD_SORTS = """
import asyncio, dataclasses, os, signal, threading
import localsync

sorting, forked = threading.Event(), threading.Event()

@dataclasses.dataclass
class Item:
    id: int

    def __post_init__(self):
        if self.id == 5 and threading.current_thread() is not threading.main_thread():
            sorting.set()
            forked.wait()

async def fill():
    await items.put_many({"id": key} for key in range(10))

items = localsync.memory_collection("items", schema=Item)
asyncio.run(fill())
threading.Thread(target=items.index, args=[localsync.F.id * 2]).start()
sorting.wait()
if os.fork() == 0:
    signal.alarm(15)
    os._exit(items.index(localsync.F.id * 2).range() != list(range(10)))
forked.set()
raise SystemExit(os.wait()[1] != 0)
"""


def test_a_child_has_a_whole_index_though_a_thread_was_building_it_at_the_fork():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK_WHILE_A_THREAD_SORTS], check=True)


async def test_a_fault_in_building_an_index_closes_the_connection(db, meter, monkeypatch):
    items = await filled(db, meter, indexes=[F.n])
    fault = inject(monkeypatch, OrderedIndex._sort_in)
    error = await answered(outcome(items))
    assert is_closure(error, "error")
    assert error.__cause__ is fault


def inject(patch, step):
    fault = RuntimeError("injected")

    def fail(*_):
        raise fault

    seams.wrap(patch, step, fail)
    return fault


# Commits and loads that arrive


async def test_a_load_is_made_ready_for_a_listener_in_slices(db, meter):
    items = await filled(db, meter)
    history = follow(items, {})
    async with meter.in_slices():
        await items
    assert history == [{}, numbers()]


@pytest.mark.parametrize("brought_by", ["refresh", "write", "query", "refresh and write"])
async def test_a_large_commit_is_decoded_in_slices_and_shows_at_once(
    behind, meter, mode, brought_by
):
    db = behind.db
    items = await (await filled(db, meter, mode=mode))
    other = await db.collection("other", mode="on-demand")
    ways = {
        "refresh": db.refresh,
        "write": lambda: other.put({"id": 1}),
        "query": other.query().fetch,
    }
    heard, stored, totals = [], [], []
    items.subscribe(heard.append)
    items.subscribe(stored.append, committed=True)
    async with items.agg(n=F.n.sum()).live() as live:
        live.subscribe(lambda changes: totals.append(changes[0].row["n"]))
        commit(behind.tool, numbers(1))
        before = meter.total
        async with meter.in_slices():
            await asyncio.gather(*(ways[way]() for way in brought_by.split(" and ")))
    assert meter.total - before <= 5 * ROWS + FEW, "it was decoded twice"
    assert totals == [sum(numbers(1).values())]
    for [changes] in (heard, stored):
        assert {change.key: change.previous.n for change in changes} == numbers()
        assert {change.key: change.row.n for change in changes} == numbers(1)
    assert heard[0][0].row is not stored[0][0].row


async def test_an_on_demand_listener_hears_of_rows_that_were_never_in_memory(behind, meter):
    items = await (await filled(behind.db, meter, mode="on-demand"))
    heard = []
    items.subscribe(heard.append)
    commit(behind.tool, numbers(1))
    async with meter.in_slices():
        await behind.db.refresh()
    [changes] = heard
    assert {(change.kind, change.previous) for change in changes} == {("update", None)}


async def test_a_replacement_is_decoded_in_slices(db, meter):
    items = await (await filled(db, meter))
    history = follow(items, numbers())
    model = {key + ROWS // 2: n for key, n in numbers().items()}
    async with localsync.connect("app") as other, meter.in_slices():
        await other.collection("items", mode="on-demand").replace(rows_of(model))
        await db.refresh()
    assert history == [numbers(), model]


async def test_a_commit_that_no_one_awaits_is_decoded_before_the_indexes_get_it(db, meter):
    items = await (await filled(db, meter, indexes=[F.n]))
    async with localsync.connect("app") as other, meter.in_slices():
        other.collection("items", mode="on-demand").put_many(rows_of(numbers(1)))
        await until(lambda: items.index(F.n).take(1, after=ROWS - 1))


async def test_a_commit_is_not_decoded_for_a_count(behind, meter):
    items = await (await filled(behind.db, meter))
    async with items.agg(n=localsync.count()).live():
        commit(behind.tool, numbers(1))
        await behind.db.refresh()
    assert meter.total <= FEW


async def test_writes_made_while_a_commit_is_decoded_are_heard_in_their_turn(behind, meter):
    items = await (await filled(behind.db, meter))
    shown, stored = follow(items, numbers()), follow(items, numbers(), committed=True)
    commit(behind.tool, numbers(1))
    refreshing = asyncio.create_task(behind.db.refresh())
    await meter.until(FEW)
    behind.gates.hold("commit")
    late = follow(items, numbers())
    write = items.update(0, lambda item: setattr(item, "n", item.n - 10))
    await refreshing
    behind.gates.open()
    await write
    last = numbers(1) | {0: -9}
    assert shown == late == [numbers(), numbers() | {0: -10}, numbers(1) | {0: -10}, last]
    assert stored == [numbers(), numbers(1), last]


async def test_a_write_to_just_the_rows_that_were_decoded_is_heard_as_itself(behind, meter):
    db = behind.db
    items, later = (
        await (await filled(db, meter)),
        await db.collection("later", schema=meter.schema),
    )
    history = follow(items, numbers())
    later.subscribe(len)
    commit(behind.tool, numbers(1))
    commit(behind.tool, numbers(1), "later")
    refreshing = asyncio.create_task(db.refresh())
    await meter.until(2 * ROWS + 1)  # the old rows and the new of the first store
    await asyncio.gather(items.put_many(rows_of(numbers(2))), refreshing)
    assert history == [numbers(), numbers(2)]


async def test_a_commit_that_is_overtaken_while_it_is_decoded_brings_no_old_row(behind, meter):
    items = await (await filled(behind.db, meter))
    history = follow(items, numbers(), committed=True)
    commit(behind.tool, numbers(1))
    await behind.gates.quiet()
    behind.gates.hold("read", "commit")
    refreshing = asyncio.create_task(behind.db.refresh())
    read = await behind.gates.arrival("read")
    await read.run()
    commit(behind.tool, {0: 50, 1: 50})
    write = items.update(0, lambda item: setattr(item, "n", item.n + 1))
    stale = await behind.gates.arrival("commit")
    await stale.run()
    read.release()
    await meter.until(FEW)
    behind.gates.open()
    await asyncio.gather(write, refreshing)
    newer = numbers(1) | {0: 50, 1: 50}
    assert history == [numbers(), newer, newer | {0: 51}]
    assert {key: item.n for key, item in items.items()} == history[-1]


async def decoding(behind, meter):
    """What a listener hears, and a refresh that has begun to decode a large commit."""
    items = await (await filled(behind.db, meter))
    history = follow(items, numbers())
    commit(behind.tool, numbers(1))
    refreshing = asyncio.create_task(behind.db.refresh())
    await meter.until(SLICE)
    return history, refreshing


async def test_a_commit_is_not_shown_if_the_connection_closes_while_it_is_decoded(behind, meter):
    history, refreshing = await decoding(behind, meter)
    behind.db.close()
    with pytest.raises(ConnectionClosedError):
        await refreshing
    assert meter.total <= FEW
    assert history == [numbers()]


async def test_a_cancelled_refresh_leaves_its_commit_to_the_next(behind, meter):
    history, refreshing = await decoding(behind, meter)
    refreshing.cancel()
    commit(behind.tool, {0: -1})
    await answered(behind.db.refresh())
    assert history == [numbers(), numbers(1) | {0: -1}]


async def test_a_fault_in_decoding_ahead_closes_the_connection(behind, meter, monkeypatch):
    items = await (await filled(behind.db, meter))
    items.subscribe(len)
    commit(behind.tool, numbers(1))
    fault = inject(monkeypatch, Describer.foresee)
    error = await answered(outcome(behind.db.refresh()))
    assert is_closure(error, "error")
    assert error.__cause__ is fault


# Streams, exports and queries


async def test_a_stream_makes_a_batch_in_slices_and_loses_nothing_if_cancelled(db, meter):
    items = await (await filled(db, meter))
    model = {}
    async with items.changes(initial=True) as stream:
        async with meter.in_slices():
            reading = asyncio.ensure_future(anext(stream))
            await meter.until(SLICE)
            reading.cancel()
            items.update(0, {"n": -1})
            items.delete(ROWS - 1)
            fold(model, await anext(stream))
        assert model == numbers()
        fold(model, await answered(anext(stream)))
    assert model == {key: item.n for key, item in items.items()}


async def test_a_stream_goes_on_from_a_batch_that_comes_to_nothing(behind, meter):
    items = await (await filled(behind.db, meter))
    async with items.changes() as stream:
        commit(behind.tool, numbers())  # the same rows, spelt with spaces
        await behind.db.refresh()
        reading = asyncio.ensure_future(anext(stream))
        await meter.until(SLICE)
        items.delete(0)
        assert [change.key for change in await answered(reading)] == [0]


async def test_an_export_is_made_in_slices_and_shows_one_moment(db, meter, mode):
    items = await (await filled(db, meter, mode=mode))
    async with meter.in_slices():
        exporting = asyncio.create_task(items.export())
        await meter.until(SLICE)
        writes = [items.delete(0), items.update(ROWS - 1, {"n": -1})]
        await asyncio.gather(exporting, *writes)
    assert [(item.id, item.n) for item in exporting.result()] == list(numbers().items())


@pytest.mark.parametrize("how", ["fetch", "live"])
@pytest.mark.parametrize("shape", ["group-by", "join"])
async def test_a_first_result_is_made_in_slices_and_misses_no_write(db, meter, shape, how):
    items, others = await (await filled(db, meter)), await db.collection("others")
    await others.put_many({"id": n} for n in range(-1, ROWS))
    query = items.group_by(id=F.id).agg(n=F.n.sum())
    if shape == "join":
        query = items.join(others, on=F.items.n == F.others.id).select(id=F.items.id, n=F.others.id)

    async def first_result():
        if how == "fetch":
            return await query.fetch()
        async with query.live() as live:
            return await anext(aiter(live))

    async with meter.in_slices():
        reading = asyncio.create_task(first_result())
        await meter.until(FEW)
        db.transaction(lambda: [items.update(key, {"n": -1}) for key in (0, ROWS - 1)])
        rows = await reading
    assert rows == rows_of(numbers() | {0: -1, ROWS - 1: -1})


async def test_a_join_gives_up_its_on_demand_rows_in_slices(db, meter, monkeypatch):
    items = await filled(db, meter, mode="on-demand")
    others = db.collection("others", mode="on-demand")
    await others.put({"id": 0})
    swept = []

    def sweep(real, cache):
        swept.append(real(cache))
        return swept[-1]

    seams.wrap(monkeypatch, Cache.sweep, sweep)
    pairs = await items.join(others, on=F.items.n == F.others.id, how="left").fetch()
    assert len(pairs) == ROWS <= sum(map(len, swept))
    assert max(map(len, swept)) <= FEW

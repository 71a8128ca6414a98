"""The longest time for which large work keeps other tasks off the event loop.

The garbage collector's pauses are taken out. They go by the size of the program's heap, and the
collector is the program's to tune.
"""

import asyncio
import gc
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import localsync
from e2e.benchmarks.live_queries import QUERIES, USERS
from e2e.benchmarks.measure import ROWS, Figure, alone, check, meet, row, scratch, together
from e2e.benchmarks.turns import give_way
from e2e.benchmarks.typed_writes import FIELDS, define
from localsync import F

TARGET = 100  # milliseconds
RESULT_ROWS = {"group-by": len(USERS), "join": ROWS}


def typed_and_indexed():
    meta = define("pydantic", "Meta", {"owner": str, "rank": int})
    schema = define("pydantic", "Todo", FIELDS | {"meta": meta})
    return {"schema": schema, "indexes": [F.score, F.user]}


class ClockWithoutCollector:
    """It stands still during a collection, in whichever thread, since that holds up them all."""

    def __init__(self):
        self._paused = self._paused_at = 0

    def __call__(self):
        return time.perf_counter() - self._paused

    def on_collection(self, phase, _):
        if phase == "start":
            self._paused_at = time.perf_counter()
        else:
            self._paused += time.perf_counter() - self._paused_at


@asynccontextmanager
async def watching_the_loop(stalls):
    """Append the longest time for which a task that wakes every millisecond could not run."""
    gaps, clock = [], ClockWithoutCollector()

    async def tick():
        while True:
            start = clock()
            await asyncio.sleep(0.001)
            gaps.append(clock() - start)

    gc.callbacks.append(clock.on_collection)
    ticking = asyncio.create_task(tick())
    await asyncio.sleep(0.01)
    yield
    await asyncio.sleep(0.01)
    ticking.cancel()
    gc.callbacks.remove(clock.on_collection)
    stalls.append(max(gaps) * 1000)


async def fill(folder):
    async with localsync.connect("bench", directory=folder) as db:
        await db.collection("todos").put_many(map(row, range(ROWS)))
        await db.collection("users").put_many(USERS)


# What is awaited


async def stall_on_load(folder, indexed):
    options = typed_and_indexed() if indexed else {}
    async with localsync.connect("bench", directory=folder) as db:
        async with watching_the_loop(stalls := []):
            todos = await db.collection("todos", **options)
            if indexed:  # which would pay for any work that the load had left
                check(len(todos.index(F.user).equal(7)), ROWS // len(USERS))
        check(len(todos), ROWS)
    return stalls[0]


async def stall_on_first_result(folder, query, how, mode):
    async with localsync.connect("bench", directory=folder) as db, AsyncExitStack() as stack:
        todos, users = [await db.collection(name, mode=mode) for name in ("todos", "users")]
        built = QUERIES[query](todos, users)
        async with watching_the_loop(stalls := []):
            if how == "fetch":
                rows = await built.fetch()
            else:
                rows = await anext(aiter(await stack.enter_async_context(built.live())))
        check(len(rows), RESULT_ROWS[query])
    return stalls[0]


def own_loads(folder):
    alone(fill, folder)
    names = {
        False: "longest stall of the loop while 100,000 rows load",
        True: "the same with two indexes and a pydantic schema",
    }
    for indexed, name in names.items():
        give_way()
        yield Figure(name, "ms", alone(stall_on_load, folder, indexed), at_most=TARGET)


def own_first_results(folder):
    alone(fill, folder)
    for query in RESULT_ROWS:
        for how in ("fetch", "live"):
            for mode in ("eager", "on-demand"):
                give_way()
                stall = alone(stall_on_first_result, folder, query, how, mode)
                name = f"longest stall in `{how}` of a {query} of 100,000 rows, {mode}"
                yield Figure(name, "ms", stall, at_most=TARGET)


# What arrives

AUDIENCES = {
    "no one": "longest stall while a commit of 100,000 new rows arrives",
    "listener": "that commit at a listener, which is handed every row",
    "indexes": "that commit at two indexes and a pydantic schema",
    "group-by": "that commit at a live group-by",
    "join": "that commit at a live join",
}


async def bulk_writer(folder):
    async with localsync.connect("bench", directory=folder) as db:
        todos, rows = await db.collection("todos"), list(map(row, range(ROWS)))
        await db.collection("users").put_many(USERS)
        meet()
        await todos.put_many(rows)


async def stall_on_arrival(folder, audience):
    options = typed_and_indexed() if audience == "indexes" else {}
    async with localsync.connect("bench", directory=folder) as db, AsyncExitStack() as stack:
        todos = await db.collection("todos", **options)
        heard, live = [], None
        if audience == "listener":
            todos.subscribe(lambda changes: heard.append(len(changes)))
        elif audience in QUERIES:
            query = QUERIES[audience](todos, db.collection("users"))
            live = await stack.enter_async_context(query.live())
        meet()
        async with watching_the_loop(stalls := []):
            while not todos:
                await asyncio.sleep(0.01)
            await db.refresh()  # which waits for the indexes
        check((len(todos), heard), (ROWS, [ROWS] * (audience == "listener")))
        if live is not None:
            check(len(live.rows), RESULT_ROWS[audience])
    return stalls[0]


def own_arrival(audience, folder):
    stall = together((stall_on_arrival, folder, audience), (bulk_writer, folder))[0]
    target = TARGET if audience == "no one" else None
    yield Figure(AUDIENCES[audience], "ms", stall, at_most=target)


def stalls():
    for measure in OWN_SIDES[stalls]:
        with scratch() as folder:
            yield from measure(folder)


OWN_SIDES = {
    stalls: [own_loads, own_first_results, *(partial(own_arrival, each) for each in AUDIENCES)],
}

"""What a store's rules cost: expiry in a large store, and a unique rule under many writers."""

import asyncio
import atexit
import time
from contextlib import ExitStack
from functools import cache
from statistics import median

import localsync
from e2e.benchmarks.measure import Figure, alone, check, row, scratch, timed
from localsync import blocking

SMALL, LARGE, DUE = 10_000, 1_000_000, 1000
TASKS, INSERTS_A_TURN, TURNS = 100, 20, 10

_kept = ExitStack()
atexit.register(_kept.close)


def open_sessions(folder, size):
    db = blocking.connect(str(size), directory=folder)
    return db, db.collection("sessions", expires="until")


def fill(folder):
    for size in (SMALL, LARGE):
        db, sessions = open_sessions(folder, size)
        with db:
            for start in range(0, size, DUE):
                sessions.put_many(lasting(range(start, start + DUE)))


def lasting(keys):
    return [row(key) | {"until": 4e9 + key} for key in keys]


@cache
def filled_folder():
    """All rounds share it, as each leaves the same rows."""
    folder = _kept.enter_context(scratch())
    alone(fill, folder)
    return folder


def expiry_times(folder, scattered):
    stores = {size: open_sessions(folder, size) for size in (SMALL, LARGE)}
    times = {size: [] for size in stores}
    for _ in range(TURNS):
        for size, (db, sessions) in stores.items():
            keys = range(0, size, size // DUE) if scattered else range(DUE)
            sessions.put_many(row(key) | {"until": time.time()} for key in keys)
            check(db.info().stores["sessions"], size)
            with timed(times[size]):
                sessions.get(0)
            check(db.info().stores["sessions"], size - DUE)
            sessions.put_many(lasting(keys))
    return [median(own) * 1000 for own in times.values()]


def expiry():
    for scattered, which in [(False, "the oldest"), (True, "scattered by key")]:
        small, large = alone(expiry_times, filled_folder(), scattered)
        workload = f"expiring 1,000 rows among 1,000,000, {which}"
        yield Figure(workload, "ms", large, "itself among 10,000", small, at_most=2)


async def insert_times(folder):
    async def task(users, first):
        for number in range(first, first + INSERTS_A_TURN):
            await users.insert(row(number) | {"email": f"user{number * 7919}@example.com"})

    async with (
        localsync.connect("ruled", directory=folder) as ruled,
        localsync.connect("plain", directory=folder) as plain,
    ):
        times = {
            await ruled.collection("users", unique=["email"]): [],
            await plain.collection("users"): [],
        }
        each_turn = TASKS * INSERTS_A_TURN
        for start in range(0, TURNS * each_turn, each_turn):
            for users, own in times.items():
                firsts = range(start, start + each_turn, INSERTS_A_TURN)
                with timed(own):
                    await asyncio.gather(*(task(users, first) for first in firsts))
        for db in (ruled, plain):
            check((await db.info()).stores["users"], TURNS * each_turn)
    return [sum(own) / (TURNS * each_turn) * 1e6 for own in times.values()]


def unique():
    with scratch() as folder:
        ruled, plain = alone(insert_times, folder)
    workload = "an insert under a unique rule, 100 tasks"
    yield Figure(workload, "µs", ruled, "itself with none", plain, at_most=1.5)

"""The blocking client beside diskcache: reads, writes, and a whole script."""

import itertools
import os
import random
import subprocess
import sys
from statistics import median

from e2e.benchmarks.measure import Figure, alone, check, open_diskcache, row, scratch, timed
from localsync import blocking

STORED = 10_000
TURNS = 20

OUR_SCRIPT = """
import sys
from localsync import blocking
blocking.connect("bench", directory=sys.argv[1]).collection("runs").put({"id": sys.argv[2]})
"""
THEIR_SCRIPT = """
import sys
import diskcache
diskcache.Cache(sys.argv[1] + "/cache", sqlite_synchronous=2)[sys.argv[2]] = {"id": sys.argv[2]}
"""


def rates(calls, blocks):
    """Each call is given every item of each block, and they take turns block by block."""
    times = [[] for _ in calls]
    for block in blocks:
        for call, own in zip(calls, times, strict=True):
            with timed(own):
                for item in block:
                    call(item)
    return [sum(map(len, blocks)) / sum(own) for own in times]


def gets_and_puts(folder, durability):
    with (
        blocking.connect("bench", directory=folder, durability=durability) as db,
        open_diskcache(folder, durability) as cache,
    ):
        todos = db.collection("todos")
        todos.put_many(map(row, range(STORED)))
        with cache.transact():
            for number in range(STORED):
                cache[number] = row(number)

        keys = [random.Random(turn).choices(range(STORED), k=2000) for turn in range(TURNS)]
        gets = rates([todos.get, cache.get], keys)
        check([todos.get(key) for key in keys[0]], [cache.get(key) for key in keys[0]])

        numbers = itertools.count(STORED)
        rows = [[row(next(numbers)) for _ in range(200)] for _ in range(TURNS)]
        puts = rates([todos.put, lambda new: cache.set(new["id"], new)], rows)
        check((len(todos), len(cache)), (next(numbers),) * 2)
    return gets, puts


def blocking_calls():
    with scratch() as folder:
        (ours, theirs), puts = alone(gets_and_puts, folder, "full")
    yield Figure("blocking `get`", "/s", ours, "diskcache", theirs, at_least=1)
    ours, theirs = puts
    yield Figure("blocking `put`", "/s", ours, "diskcache", theirs, at_least=0.8)
    with scratch() as folder:
        _, (ours, theirs) = alone(gets_and_puts, folder, "normal")
    yield Figure('blocking `put`, `durability="normal"`', "/s", ours, "diskcache", theirs)


def script():
    """The first run of each makes its database and its bytecode, and does not count."""
    times = {OUR_SCRIPT: [], THEIR_SCRIPT: []}
    with scratch() as folder:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        for number in range(6):
            for source, own in times.items():
                with timed(own):
                    command = [sys.executable, "-c", source, folder, str(number)]
                    subprocess.run(command, env=environment, check=True)
        [info] = blocking.list_databases(directory=folder)
        with open_diskcache(folder) as cache:
            check((info.stores, len(cache)), ({"runs": 6}, 6))
    ours, theirs = (median(own[1:]) * 1000 for own in times.values())
    yield Figure("a script that connects, writes a row and exits", "ms", ours, "diskcache", theirs)

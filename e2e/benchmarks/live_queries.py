"""Live queries over collections in memory, beside TanStack DB and beside ourselves."""

import json
import random
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack
from functools import cache, partial
from pathlib import Path

import localsync
from e2e.benchmarks.measure import ROWS, Figure, alone, check, row, timed, timed_in_turn
from e2e.benchmarks.turns import in_blocks
from localsync import F

USERS = [{"id": number, "name": f"user {number}"} for number in range(1000)]
WARM_UP, UPDATES = 500, 1000
QUERIES = {
    "top-50": lambda todos, users: todos.order_by(F.score.desc()).limit(50),
    "group-by": lambda todos, users: todos.group_by(user=F.user).agg(
        n=localsync.count(), score=F.score.sum()
    ),
    "join": lambda todos, users: todos.join(users, on=F.todos.user == F.users.id).select(
        id=F.todos.id, score=F.todos.score, name=F.users.name
    ),
}


def edits(size):
    """(key, score) for random rows. One in ten goes to the top of the list."""
    pick = random.Random(1).randrange
    count = WARM_UP + UPDATES
    return [(pick(size), pick(100_000) if n % 10 else 200_000 + n) for n in range(count)]


def expected(query, size):
    """The number of rows in the last result, and the sum of their scores."""
    scores = {number: row(number)["score"] for number in range(size)} | dict(edits(size))
    if query == "top-50":
        return [50, sum(sorted(scores.values())[-50:])]
    return [len(USERS) if query == "group-by" else size, sum(scores.values())]


async def update_time(todos, size):
    times, steps = [], edits(size)
    for key, score in steps[:WARM_UP]:
        await todos.update(key, {"score": score})
    for block in in_blocks(steps[WARM_UP:], 100):
        with timed(times):
            for key, score in block:
                await todos.update(key, {"score": score})
    return sum(times) / UPDATES * 1000


async def ours(query, size):
    todos = localsync.memory_collection("todos", indexes=[F.score] * (query == "top-50"))
    users = localsync.memory_collection("users")
    await todos.put_many(map(row, range(size)))
    await users.put_many(USERS)
    async with AsyncExitStack() as stack:
        with timed_in_turn(times := []):
            live = await stack.enter_async_context(QUERIES[query](todos, users).live())
            first = live.rows
        live.subscribe(len)
        update, last = await update_time(todos, size), live.rows
    check([len(first), sum(found["score"] for found in last)], expected(query, size))
    return times[0] * 1000, update


@cache
def tanstack_folder():
    """Where TanStack DB is installed, inside the virtual environment; None with no Node."""
    if not (shutil.which("node") and shutil.which("npm")):
        print("There is no Node, so the comparison with TanStack DB is skipped.", file=sys.stderr)
        return None
    folder = Path(sys.prefix) / "tanstack"
    folder.mkdir(exist_ok=True)
    subprocess.run(
        ["npm", "install", "--silent", "--prefix", folder, "@tanstack/db@0.15.2"], check=True
    )
    shutil.copy(Path(__file__).with_name("tanstack.mjs"), folder)
    return folder


def tanstack(query):
    work = {"query": query, "rows": list(map(row, range(ROWS))), "users": USERS}
    work |= {"edits": edits(ROWS), "warmUp": WARM_UP}
    command = ["node", tanstack_folder() / "tanstack.mjs"]
    result = json.loads(subprocess.check_output(command, input=json.dumps(work).encode()))
    check(result["outcome"], expected(query, ROWS))
    return result["first"], result["update"]


def own_query(query, folder=None):
    first, update = alone(ours, query, ROWS)
    yield Figure(f"first result of a {query}", "ms", first)
    yield Figure(f"one update under a live {query}", "ms", update)


def queries():
    for query in QUERIES:
        first, update = own_query(query)
        if tanstack_folder() is not None:
            their_first, their_update = tanstack(query)
            target = {"at_most": 2} if query == "top-50" else {"at_least": 4}
            yield first.beside("TanStack DB", their_first, **target)
            yield update.beside("TanStack DB", their_update, at_least=2)
        small = alone(ours, query, ROWS // 10)[1]
        yield update.beside("itself at 10,000 rows", small, at_most=1.5)


async def update_under_equalities(count):
    """Each update is to a row that exactly one of the queries holds."""
    todos, heard = localsync.memory_collection("todos", indexes=[F.user]), []
    await todos.put_many(row(number) | {"user": number % count} for number in range(ROWS))
    async with AsyncExitStack() as stack:
        for user in range(count):
            live = await stack.enter_async_context(todos.where(F.user == user).live())
            live.subscribe(lambda changes: heard.append(len(changes)))
        update = await update_time(todos, ROWS)
    check(heard, [1] * (WARM_UP + UPDATES))
    return update


def own_dispatch(folder=None):
    name = "one update under 1,000 live equality queries"
    yield Figure(name, "ms", alone(update_under_equalities, 1000))


def dispatch():
    [many] = own_dispatch()
    yield many.beside("itself under one", alone(update_under_equalities, 1), at_most=3)


OWN_SIDES = {
    queries: [partial(own_query, query) for query in QUERIES],
    dispatch: [own_dispatch],
}

"""Small reads of a million rows on demand: a page after a cursor, a row by key, and a join."""

import json
import statistics
from contextlib import closing

import localsync
from e2e.benchmarks.measure import Figure, alone, check, open_aiosqlite, open_sqlite, row, timed
from e2e.benchmarks.on_demand import MILLION, filled
from localsync import F

PAGE = 20
PARENTS = MILLION // PAGE
BLOCKS, READS_IN_A_BLOCK = 20, 50

_SCORE = "json_extract(value, '$.score')"
_NEXT_PAGE = f"""SELECT value FROM todos WHERE {_SCORE} >= ?1 AND ({_SCORE} > ?1 OR key > ?2)
    ORDER BY {_SCORE}, key LIMIT {PAGE}"""
_BY_KEY = "SELECT value FROM todos WHERE key = ?"
_CHILDREN = """SELECT todos.value, projects.value FROM projects
    JOIN todos ON json_extract(todos.value, '$.project') = +projects.key
    WHERE projects.key = ? ORDER BY todos.key"""


def todo(number):
    """Each project has 20, spread over the whole file."""
    return row(number) | {"project": number % PARENTS}


def project(number):
    return {"id": number, "name": f"project number {number}"}


def stores_of(db):
    todos = db.collection("todos", mode="on-demand", indexes=[F.score, F.project])
    return todos, db.collection("projects", mode="on-demand")


async def fill(folder):
    async with localsync.connect("seeks", directory=folder) as db:
        todos, projects = stores_of(db)
        await projects.put_many(map(project, range(PARENTS)))
        for start in range(0, MILLION, 50_000):
            await todos.put_many(map(todo, range(start, min(start + 50_000, MILLION))))
    with closing(open_sqlite(folder)) as sql:
        sql.execute("BEGIN")
        sql.execute("CREATE TABLE projects (key INTEGER PRIMARY KEY, value TEXT NOT NULL)")
        for table, make, size in (("todos", todo, MILLION), ("projects", project, PARENTS)):
            texts = ((n, json.dumps(make(n), separators=(",", ":"))) for n in range(size))
            sql.executemany(f"INSERT INTO {table} VALUES (?, ?)", texts)
        for field in ("score", "project"):
            sql.execute(f"CREATE INDEX by_{field} ON todos (json_extract(value, '$.{field}'))")
        sql.execute("COMMIT")


def our_reads(db):
    """Each is given a stored row, and builds its query anew."""
    todos, projects = stores_of(db)

    async def page(last):
        return await todos.order_by(F.score).after(last).limit(PAGE).fetch()

    async def by_query(wanted):
        return await todos.where(F.id == wanted["id"]).fetch()

    async def by_key(wanted):
        return [await todos.fetch(wanted["id"])]

    async def children(child):
        joined = todos.join(projects, on=F.todos.project == F.projects.id)
        return await joined.where(F.projects.id == child["project"]).fetch()

    return page, by_query, by_key, children


def their_reads(sql):
    """Each is one statement, in one trip to the thread."""

    async def page(last):
        found = await sql.execute_fetchall(_NEXT_PAGE, [last["score"], last["id"]])
        return [json.loads(text) for (text,) in found]

    async def by_key(wanted):
        return [json.loads(text) for (text,) in await sql.execute_fetchall(_BY_KEY, [wanted["id"]])]

    async def children(child):
        found = await sql.execute_fetchall(_CHILDREN, [child["project"]])
        return [{"todos": json.loads(mine), "projects": json.loads(its)} for mine, its in found]

    return page, by_key, by_key, children


async def times_of(reads, first):
    """The median of each side, in ms. They take turns, so that a noisy machine slows both."""
    times = [[] for _ in reads]
    for block in range(first, first + BLOCKS):
        start = block * READS_IN_A_BLOCK
        given = [todo(n * 7907 % MILLION) for n in range(start, start + READS_IN_A_BLOCK)]
        results = [[] for _ in reads]
        for read, seconds, found in zip(reads, times, results, strict=True):
            for each in given:
                with timed(seconds):
                    found.append(await read(each))
        check(*results)
        check(any(results[0]), True)
    return [statistics.median(seconds) * 1000 for seconds in times]


async def all_times(folder):
    sql = await open_aiosqlite(folder)
    try:
        async with localsync.connect("seeks", directory=folder) as db:
            pairs = zip(our_reads(db), their_reads(sql), strict=True)
            # Each pair has rows of its own, which no pair before it has brought into a cache.
            return [await times_of(pair, n * BLOCKS) for n, pair in enumerate(pairs)]
    finally:
        await sql.close()


def seeks():
    workloads = [
        "a page of 20 after a row, of 1,000,000 on demand",
        "a row of them by where(F.id == key)",
        "a row of them by fetch(key)",
        "one parent's 20 children, by a join",
    ]
    for workload, (ours, theirs) in zip(workloads, alone(all_times, filled(fill)), strict=True):
        yield Figure(workload, "ms", ours).beside("aiosqlite", theirs, at_most=2)

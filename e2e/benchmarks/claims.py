"""Processes that take jobs from one queue, each job once."""

import asyncio
import os
import sqlite3
import time
from contextlib import closing

import localsync
from e2e.benchmarks.measure import Figure, alone, check, meet, open_sqlite, scratch, together
from localsync import F

JOBS, CLAIMED = 50_000, 5000
PROCESSES, TASKS = 4, 20
WORKLOAD = "4 processes x 20 tasks claiming jobs"
now = time.monotonic  # one clock for all processes

CLAIM = """
    UPDATE jobs SET state = 'running', owner = ?
    WHERE id = (SELECT id FROM jobs WHERE state = 'new' ORDER BY priority, id LIMIT 1)
    RETURNING id, state, priority, owner, url
"""


def job(number):
    url = f"https://example.com/files/{number}"
    return {"id": number, "state": "new", "priority": number * 7919 % 100, "owner": 0, "url": url}


def collection(db, mode):
    return db.collection("jobs", mode=mode, indexes=[(F.state, F.priority)])


async def fill_ours(folder, mode):
    async with localsync.connect("bench", directory=folder) as db:
        await collection(db, mode).put_many(map(job, range(JOBS)))


async def our_claims(folder, mode):
    async with localsync.connect("bench", directory=folder) as db:
        jobs, claimed, turns = await collection(db, mode), [], iter(range(CLAIMED // PROCESSES))

        async def task():
            for _ in turns:
                first = jobs.where(F.state == "new").order_by(F.priority).limit(1)
                [mine] = await first.update({"state": "running", "owner": os.getpid()})
                claimed.append(mine["id"])

        meet()
        start = now()
        await asyncio.gather(*(task() for _ in range(TASKS)))
        end = now()
        meet()
        return start, end, claimed


def fill_theirs(folder):
    with closing(open_sqlite(folder)) as sql:
        sql.executescript("""
            CREATE TABLE jobs (id INTEGER PRIMARY KEY, state, priority, owner, url);
            CREATE INDEX next_job ON jobs (state, priority);
            BEGIN
        """)
        insert = "INSERT INTO jobs VALUES (:id, :state, :priority, :owner, :url)"
        sql.executemany(insert, map(job, range(JOBS)))
        sql.commit()


def their_claims(folder):
    """sqlite3 blocks, so tasks would only take turns: a plain loop is its best."""
    with closing(open_sqlite(folder)) as sql:
        sql.execute("PRAGMA busy_timeout = 60000")
        sql.row_factory = sqlite3.Row
        claimed = []
        meet()
        start = now()
        for _ in range(CLAIMED // PROCESSES):
            [mine] = sql.execute(CLAIM, [os.getpid()]).fetchall()
            claimed.append(mine["id"])
        end = now()
        meet()
        return start, end, claimed


def claim_rate(fill, claims, *arguments):
    with scratch() as folder:
        alone(fill, folder, *arguments)
        results = together(*[(claims, folder, *arguments)] * PROCESSES)
    starts, ends, claimed = zip(*results, strict=True)
    most_urgent = sorted(range(JOBS), key=lambda number: job(number)["priority"])[:CLAIMED]
    check(sorted(number for some in claimed for number in some), sorted(most_urgent))
    return CLAIMED / (max(ends) - min(starts))


def claims():
    eager = claim_rate(fill_ours, our_claims, "eager")
    theirs = claim_rate(fill_theirs, their_claims)
    on_demand = claim_rate(fill_ours, our_claims, "on-demand")
    peer = "sqlite3, one indexed `UPDATE` each"
    yield Figure(WORKLOAD, "/s", eager, peer, theirs, at_least=1)
    yield Figure(f"{WORKLOAD}, on demand", "/s", on_demand, peer, theirs)

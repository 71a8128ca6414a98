"""How many rows a query on an on-demand collection examines, and that the number is true."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from uuid import UUID

import pytest

import localsync
from localsync import F
from tests.connections.support import raw

SIZE = 1500
NEW = F.state == "new"


@dataclass
class Job:
    id: int | str
    state: str
    priority: int
    owner: str | None
    due: date
    score: float


def make_job(n):
    state = "done" if n < SIZE // 3 else ["new", "new", "retry"][n % 3]
    due = date(2026, 1, 1 + n % 2)
    return {"id": n, "state": state, "priority": n % 2, "owner": None, "due": due, "score": n / 7}


JOBS = list(map(make_job, range(SIZE)))


@pytest.fixture(params=[None, Job])
async def both(db, request):
    """The same rows on demand and in memory."""
    indexes = [(F.state, F.priority), (F.priority, F.due), F.state, F.owner, F.due, F.score, F.id]
    jobs = db.collection("jobs", mode="on-demand", schema=request.param, indexes=indexes)
    await jobs.put_many(JOBS)
    eager = localsync.memory_collection("jobs", schema=request.param)
    await eager.put_many(JOBS)
    return jobs, eager


def index_of(plan):
    return plan.index and plan.index.removeprefix("_localsync_jobs_").rsplit("_", 1)[0]


async def test_the_work_fits_the_result(both):
    middle, late = JOBS[SIZE // 2], JOBS[-3]
    waiting = F.state.is_in(["new", "retry"])
    for build, index, most in [
        (lambda c: c.where(F.id == 5), "F.id", 1),
        (lambda c: c.where(F.id.is_in([5, 7, -1])), "F.id", 2),
        (lambda c: c.where((F.id == 5) & (F.state == "done")).order_by(F.due).limit(1), "F.id", 1),
        (lambda c: c.where((F.id > 5) & (F.id <= 8)), "F.id", 3),
        (lambda c: c.where((F.id < 2) | (F.id > SIZE - 2)), "F.id", 3),
        (lambda c: c.order_by(F.id.desc()).limit(3), "F.id", 4),
        (lambda c: c.order_by(F.id).after(middle).limit(3), "F.id", 4),
        (lambda c: c.order_by(F.id).after(late), "F.id", 2),
        (lambda c: c.where(NEW).limit(1), "state", 2),
        (lambda c: c.where(NEW & (F.id > 1000)).limit(1), "state", 2),
        (lambda c: c.where(NEW & (F.priority == 1)).limit(1), "state_priority", 2),
        (lambda c: c.where(NEW & (F.priority > 1)), "state_priority", 0),
        (lambda c: c.where(NEW).order_by(F.priority).limit(1), "state_priority", 2),
        (lambda c: c.where(NEW).order_by(F.priority.desc()).limit(1), "state_priority", 2),
        (lambda c: c.where(waiting).order_by(F.priority).limit(1), "state_priority", 3),
        (lambda c: c.where(NEW).order_by(F.priority).after(middle).limit(3), "state_priority", 4),
        (lambda c: c.where(NEW).order_by(F.priority, F.id.desc()).limit(3), "state_priority", 7),
        (lambda c: c.order_by(F.priority.desc(), F.due).limit(3), "priority_due", 7),
        (lambda c: c.order_by(F.priority, F.due.desc()).after(middle).limit(3), "priority_due", 4),
        (lambda c: c.order_by(F.due.desc()).after(middle).limit(3), "due", 4),
        (lambda c: c.order_by(F.due).after(late), "due", 1),
        (lambda c: c.order_by(F.owner).after(middle).limit(3), "owner", 4),
        (lambda c: c.order_by(F.owner.desc()).after(middle).limit(3), "owner", 4),
        (lambda c: c.order_by(F.score).after(middle).limit(3), "score", 6),
        (lambda c: c.where(F.owner != None).order_by(F.owner).limit(3), "owner", 0),
    ]:
        query, in_memory = map(build, both)
        plan = await query.explain()
        assert await query.fetch() == in_memory.all(), plan.sqlite_plan
        assert index_of(plan) == index, plan.sqlite_plan
        assert plan.examined <= most and "SCAN" not in plan.sqlite_plan, plan.sqlite_plan


async def test_keys_of_text_and_uuids_are_sought(db):
    for name, keys in [
        ("text", [f"é{n:03}" for n in range(300)]),
        ("uuid", [UUID(int=n << 110) for n in range(300)]),
        ("wide", [2**62 + n for n in range(300)]),
    ]:
        rows = db.collection(name, mode="on-demand")
        await rows.put_many({"id": key} for key in keys)
        for query, expected in [
            (rows.where(F.id == keys[7]), keys[7:8]),
            (rows.where(F.id > keys[-3]), keys[-2:]),
            (rows.where(F.id.startswith("é01")), keys[10:20] if name == "text" else []),
            (rows.order_by(F.id.desc()).after({"id": keys[100]}).limit(2), [keys[99], keys[98]]),
        ]:
            assert [row["id"] for row in await query.fetch()] == expected
            assert (await query.explain()).examined <= len(expected) + 1


async def test_rows_that_sqlite_passes_over_are_counted(db):
    rows = db.collection("rows", mode="on-demand", indexes=[F.a, F.b, F.c])
    await rows.put_many({"id": n, "n": n, "a": n // 10, "b": 0, "c": -n} for n in range(300))
    for query, examined in [
        (rows.where(F.n == 5), 300),
        (rows.order_by(F.n.desc()).limit(1), 300),
        (rows.where((F.a == 5) & (F.n == 50)), 10),
        (rows.where(F.n == 0).order_by(F.c).limit(1), 300),
        (rows.where(F.a == 5).order_by(F.c).limit(1), 10 + 10),  # counted, and then read
        (rows.where((F.b == 0) & (F.a == 5) & (F.c == -50)), 1 + 1),
    ]:
        plan = await query.explain()
        assert len(await query.fetch()) == 1
        assert examined <= plan.examined <= examined + 12 and "examine" not in plan.sql


async def test_a_live_window_after_a_cursor_refills_from_there(both, monkeypatch):
    jobs, eager = both
    decoded, real = [], jobs._codec.data
    monkeypatch.setattr(jobs._codec, "data", lambda *row: decoded.append(row) or real(*row))
    queries = [c.order_by(F.due).after(JOBS[SIZE // 2]).limit(2) for c in both]
    async with queries[0].live() as live:
        for key in range(SIZE // 2, SIZE // 2 + 30):
            await jobs.delete(key)
            await eager.delete(key)
        assert live.rows == queries[1].all()
    assert len(decoded) < 100


async def test_the_names_and_the_sql_of_indexes_stay_as_files_have_them(db):
    indexes = [F.n, F.id, (F.n, F.id), (F.n, F.m), (F.m, F.n + 1), F.n + 1]
    await db.collection("rows", mode="on-demand", indexes=indexes)
    found = dict(raw(db.path, "SELECT name, sql FROM sqlite_master WHERE name GLOB '_*_rows_*'"))
    names = {name for name, sql in found.items() if sql and sql.startswith("CREATE INDEX")}
    assert {name.rpartition("_")[0] for name in names} == {
        f"_localsync_rows_{words}" for words in ("n", "n_m", "m")
    }
    assert "_localsync_rows_n_cdcbf3b1326c" in names
    with closing(sqlite3.connect(db.path)) as sql, sql:
        sql.execute("""INSERT INTO rows VALUES (1, '{"id": 1, "n": 7}'), (2, 'not JSON')""")
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_a_tools_statistics_and_its_dropping_an_index_change_no_result(behind):
    jobs = behind.db.collection("jobs", mode="on-demand", indexes=[(F.state, F.priority)])
    await jobs.put_many({"id": n, "state": "new", "priority": -n % 5} for n in range(300))
    queries = [jobs.where(NEW).order_by(F.priority).limit(1), jobs.where(NEW).limit(1)]
    index = (await queries[0].explain()).index
    behind.tool.sql.execute("ANALYZE")
    for query in queries:
        assert (await query.explain()).examined <= 8
    behind.tool.sql.execute(f"DROP INDEX {index}")
    for query in queries:
        assert [job["id"] for job in await query.fetch()] == [0]


async def test_a_test_for_not_null_gives_way_to_any_other_index(db):
    indexes = [F.owner, F.due, F.rare, (F.team, F.owner), (F.team, F.due)]
    rows = db.collection("rows", mode="on-demand", indexes=indexes)
    await rows.put_many({"id": n, "team": 1, "owner": 1, "due": n} for n in range(6000))
    await rows.update(7, {"rare": 1})
    owned = rows.where(F.owner != None)
    for query, length in [
        (owned.where(F.due >= 3500), 2500),
        (owned.where((F.due >= 3600) | (F.due < 100)), 2500),
        (owned.where((F.team == 1) & (F.due >= 3500)), 2500),
        (owned.order_by(F.due).limit(5), 5),
        (rows.where(F.rare != None), 1),
    ]:
        assert len(await query.fetch()) == length
        assert (await query.explain()).examined <= length + 1

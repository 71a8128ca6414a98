"""Queries in transactions on an on-demand collection: what they give, and what they read."""

import asyncio
import dataclasses
import itertools
import random
import sys
import threading
from datetime import datetime, timedelta

import pydantic
import pytest

import localsync
from localsync import ConflictError, F, NotReadyError
from localsync._storage import tables
from localsync._storage.search import Search
from tests import seams
from tests.connections.support import plain_copy
from tests.gates import HeldHandler, Rejected, answered, outcome, table
from tests.on_demand.test_collections import held

SIZE = 600
NEW = F.state == "new"


def job(key, **fields):
    return {"id": key, "state": "new", "priority": key, "group": key // 4, **fields}


def ids(rows):
    return [row["id"] for row in rows]


def claim(jobs, where=NEW):
    return jobs.where(where).order_by(F.priority).limit(1).update({"state": "taken"})


async def approve(proposal):
    await asyncio.sleep(0)


@pytest.fixture
async def jobs(behind):
    collection = behind.db.collection("jobs", mode="on-demand", indexes=[F.priority, F.group])
    await collection.put_many(map(job, range(SIZE)))
    return collection


@pytest.fixture
def read(monkeypatch):
    """The number of rows in each page that a search, or a read of a whole store, has given."""
    pages = []

    def counting(real, *args):
        rows = real(*args)
        pages.append(len(rows))
        return rows

    seams.wrap(monkeypatch, Search.read, counting)
    seams.wrap(monkeypatch, tables.read_all, counting)
    return pages


# What they give


async def test_a_query_sees_its_own_writes_and_the_pending_ones_before_it(behind, jobs):
    first = jobs.where(NEW).order_by(F.priority)

    def look():
        jobs.delete(1)
        jobs.put(job(-1, priority=2.5))
        jobs.put(job(3, state="done"))  # over a row that memory lacks
        in_group = jobs.where(F.group == 0).count()
        return ids(first.limit(3).all()), first.first()["id"], in_group, jobs.query().count()

    jobs.update(0, {"state": "done"})
    jobs.put(job(SIZE))
    jobs.put(job(9))
    assert await behind.db.transaction(look) == ([2, -1, 4], 2, 3, SIZE + 1)
    assert not held(jobs)


@pytest.mark.parametrize("order", [F.priority, F.id, F.priority * 2], ids=str)
@pytest.mark.parametrize("limit", [sys.maxsize, 10**30])
async def test_a_limit_may_be_huge(behind, jobs, order, limit):
    query = jobs.where(F.group == 0).order_by(order).offset(1).limit(limit)
    assert ids(await behind.db.transaction(query.all)) == [1, 2, 3]


async def test_other_reads_with_no_await_still_raise(behind, jobs):
    for function in (len, list, lambda rows: rows.index(F.group).equal(1)):
        with pytest.raises(NotReadyError):
            await behind.db.transaction(lambda function=function: function(jobs))
    for method in (jobs.query().all, jobs.query().first, jobs.query().count):
        with pytest.raises(NotReadyError):
            method()


async def test_a_join_reads_the_rows_of_one_parent(behind, jobs, read, mode):
    groups = await behind.db.collection("groups", mode=mode, indexes=[F.name])
    await groups.put_many({"id": key, "name": f"g{key}"} for key in range(SIZE // 4))
    joined = jobs.join(groups, on=F.jobs.group == F.groups.id).where(F.groups.name == "g7")
    read.clear()

    def look():
        jobs.update(28, {"group": 0})
        jobs.update(0, {"group": 7})
        return sorted(row["jobs"]["id"] for row in joined.all())

    assert await behind.db.transaction(look) == [0, 29, 30, 31]
    assert sum(read) < 10


async def test_a_phantom_is_seen_and_write_skew_is_refused(behind, mode):
    """The other program commits after the run that saw two on call."""
    doctors = await behind.db.collection("doctors", mode=mode)
    await doctors.put_many({"id": key, "on_call": True} for key in (1, 2))
    counts = []

    def leave():
        counts.append((doctors.where(F.on_call == True).count(), doctors.query().count()))
        if counts[-1][0] > 1:
            doctors.update(1, {"on_call": False})

    behind.gates.hold("commit")
    keeper = HeldHandler()  # its write keeps the rows in memory, so that the next is predicted
    keeping = behind.db.transaction(lambda: (leave(), doctors.put({"id": 0})), on_write=keeper)
    await behind.gates.quiet()
    write = behind.db.transaction(leave)
    keeper.end(approve=False)
    assert isinstance(await outcome(keeping), Rejected)
    assert counts[-1] == (2, 2)
    behind.tool.put("doctors", {"id": 2, "on_call": False})
    behind.tool.put("doctors", {"id": 3, "on_call": False})
    behind.gates.open()
    await write
    assert counts[-1] == (1, 3)
    assert behind.tool.raw_table("doctors")[1]["on_call"]


def random_step(chance, rows, fresh):
    """A part of a transaction, and the same on a dict of rows. Both give what they saw."""
    key, bound, limit = chance.randrange(40), chance.randrange(6), chance.choice([1, 1, 3, None])
    row = {"id": key, "a": chance.randrange(6), "b": chance.randrange(4), "v": next(fresh)}
    down = chance.random() < 0.3
    query = rows.where((F.a >= bound) & (F.v * 1 != 7)).order_by(F.b.desc() if down else F.b)
    query = query if limit is None else query.limit(limit)

    def found(model):
        matches = [row for row in model.values() if row["a"] >= bound and row["v"] != 7]
        return sorted(matches, key=lambda row: (row["b"], row["id"]), reverse=down)[:limit]

    def update(model):
        model |= table(*(old | {"a": row["a"]} for old in found(model)))

    def delete(model):
        for old in found(model):
            del model[old["id"]]

    def quietly(write):
        return lambda: write() and None

    return chance.choice(
        [
            (query.all, found),
            (query.all, found),
            (rows.query().count, len),
            (quietly(lambda: query.update({"a": row["a"]})), update),
            (quietly(lambda: rows.put(row)), lambda model: model.update({key: row})),
            (quietly(query.delete), delete) if limit else (query.all, found),
        ]
    )


@pytest.mark.parametrize("seed", range(6))
async def test_transactions_that_share_a_commit_give_what_they_would_in_turn(behind, seed):
    chance, fresh, model = random.Random(seed), itertools.count(), {}
    indexes = [[], [F.b], [F.a, F.b]][seed % 3]
    rows = behind.db.collection("rows", mode="on-demand", indexes=indexes)
    await rows.clear()
    for _ in range(8):
        writes = []
        for key in chance.sample(range(40), 12):
            model[key] = {"id": key, "a": chance.randrange(6), "b": key % 4, "v": next(fresh)}
            behind.tool.put("rows", model[key])
        for _ in range(chance.randint(1, 8)):
            steps = [random_step(chance, rows, fresh) for _ in range(chance.choice([1, 2, 9]))]
            write = behind.db.transaction(lambda steps=steps: [real() for real, _ in steps])
            writes.append((write, [expected(model) for _, expected in steps]))
        for write, expected in writes:
            assert await write == expected
        assert behind.tool.raw_table("rows") == model
        assert not held(rows)


# What they read


async def test_a_claim_reads_a_handful_and_a_count_no_rows(behind, jobs, read):
    assert await behind.db.transaction(jobs.query().count) == SIZE
    assert not read
    assert ids(await claim(jobs)) == [0]
    assert ids(await jobs.where(F.group == 3).order_by(F.id).delete()) == [12, 13, 14, 15]
    assert sum(read) < 10
    assert not held(jobs)


@pytest.mark.parametrize("bounds", ["the same", "each its own"])
async def test_one_search_serves_all_the_claims_that_share_a_commit(jobs, read, bounds):
    tests = [F.priority < SIZE + (n if bounds == "each its own" else 0) for n in range(20)]
    claimed = await asyncio.gather(*(claim(jobs, NEW & test) for test in tests))
    assert [ids(rows) for rows in claimed] == [[key] for key in range(20)]
    assert len([page for page in read if page]) == 1 and sum(read) < 30


async def test_a_search_in_a_computed_order_goes_on_past_the_rows_that_it_kept(behind, jobs):
    """The row that is put sorts last, and must not pass for the next after those that came."""
    first = jobs.order_by(F.group - F.priority).limit(1)
    in_order = sorted(map(job, range(SIZE)), key=lambda row: row["group"] - row["priority"])

    def take():
        jobs.put(job(SIZE, priority=0))
        taken = []
        for _ in range(30):
            taken.append(first.first())
            jobs.delete(taken[-1]["id"])
        return taken

    assert await behind.db.transaction(take) == in_order[:30]
    assert not held(jobs)


async def test_many_different_queries_at_once_are_all_answered(jobs):
    writes = [jobs.where(F.group == group).delete() for group in range(100)]
    assert [len(rows) for rows in await asyncio.gather(*writes)] == [4] * 100


START = datetime(2030, 1, 1)
CLOCKS = {
    "a number": lambda tick: F.priority <= tick / 1000 - 1,
    "a datetime": lambda tick: (F.group == 1) & (F.at <= START + timedelta(seconds=tick)),
    "text": lambda tick: (F.group == 1) & (F.state <= f"a{tick:04}"),
    "an alternative": lambda tick: (F.group == -1) | (F.priority < tick / 1000 - 1),
    "an equality": lambda tick: (F.group == 1) & (F.state == tick),
}


@pytest.mark.parametrize("on_write", [None, approve])
@pytest.mark.parametrize("clock", CLOCKS)
async def test_a_query_that_differs_at_each_run_ends_soon(behind, jobs, read, clock, on_write):
    ticks = itertools.count()

    def look():
        return jobs.where(CLOCKS[clock](next(ticks))).order_by(F.priority).first()

    assert await answered(behind.db.transaction(look, on_write=on_write)) is None
    assert next(ticks) <= 8
    assert sum(read) < 50


async def test_a_query_that_never_repeats_itself_ends_too(behind, jobs):
    runs = itertools.count()

    def look():
        run = next(runs)
        return jobs.where(F[f"field{run}"].is_null()).order_by(F.priority * (run + 1)).first()

    assert await answered(behind.db.transaction(look)) == job(0)


async def test_a_long_chain_of_queries_is_followed_and_never_guessed(behind, jobs, read):
    def follow():
        priority = 0
        for _ in range(30):
            row = jobs.where(F.priority == priority).first()
            priority = -1 if row is None else row["priority"] + 7
        return priority

    assert await behind.db.transaction(follow) == 210
    assert sum(read) < 100


async def test_claims_that_each_query_what_they_got_do_not_read_the_store(behind, jobs, read):
    def claim_with_its_group():
        first = jobs.where(NEW).order_by(F.priority).first()
        jobs.where(F.group == first["group"]).update({"state": "taken"})
        return first["group"]

    writes = [behind.db.transaction(claim_with_its_group) for _ in range(12)]
    assert await asyncio.gather(*writes) == list(range(12))
    assert sum(read) < SIZE


async def test_many_independent_queries_take_few_runs(behind, jobs):
    runs = itertools.count()

    def look():
        next(runs)
        return sum(jobs.where(F.group == group).count() for group in range(100))

    assert await behind.db.transaction(look) == 400
    assert next(runs) < 16


async def test_a_function_never_loops_or_fails_on_rows_that_memory_lacks(behind, jobs):
    def look():
        for priority in itertools.count(-8):
            assert priority < 100
            try:
                return jobs.where(F.priority == priority).all()[0]
            except Exception:
                continue

    assert await behind.db.transaction(look) == job(0)


async def test_ties_and_rows_that_a_schema_or_python_refuses(behind):
    threads = set()

    @dataclasses.dataclass
    class Job:
        id: int
        priority: int
        name: str
        state: str = "new"

        def __post_init__(self):
            threads.add(threading.current_thread())

    jobs = behind.db.collection("typed", mode="on-demand", schema=Job, indexes=[F.priority])
    await jobs.put_many(Job(key, key // 100, f"n{999 - key}") for key in range(300))
    behind.tool.put("typed", {"id": 300, "priority": 1, "name": "n0"})
    late = jobs.where(NEW & (F.id * 1 >= 150)).order_by(F.priority, F.name).limit(2)
    assert [row.id for row in await late.update({"state": "taken"})] == [300, 199]
    assert threads == {threading.current_thread()}


async def test_a_schema_may_sort_rows_otherwise_than_they_are_stored(behind):
    class Job(pydantic.BaseModel):
        id: int
        priority: int
        state: str = "new"

    jobs = await behind.db.collection("typed", mode="on-demand", schema=Job, indexes=[F.priority])
    for key in range(30):
        behind.tool.put("typed", {"id": key, "priority": str(key + 9)})
    await behind.db.refresh()
    assert [row.id for row in await claim(jobs)] == [0]


async def test_a_query_may_be_the_first_use_of_a_store_or_an_index(behind):
    await behind.db.collection("old").put_many(map(job, range(5)))
    await behind.db.collection("old").close()
    for name, expected in [("old", [0]), ("new", [])]:
        jobs = behind.db.collection(name, mode="on-demand", indexes=[(F.state, F.priority)])
        assert ids(await claim(jobs)) == expected


async def test_a_store_that_was_just_made_with_another_key_is_searched_by_that(behind):
    rows = behind.db.collection("rows", mode="on-demand")
    behind.gates.hold("commit")
    write = behind.db.transaction(rows.where(F.id == 5).all)
    await behind.gates.arrival("commit")
    behind.gates.let_pass("commit")
    async with localsync.connect("app") as other:
        theirs = other.collection("rows", key="name")
        await theirs.put_many({"name": f"n{n}", "id": n} for n in range(30))
    behind.gates.open()
    assert await write == [{"name": "n5", "id": 5}]


# With handlers, and news that comes late


async def test_claims_with_a_handler_build_on_one_another_and_hold_no_lock(behind, jobs):
    await jobs.close()
    proposed, go_on = [], asyncio.Event()

    async def handler(proposal):
        proposed.append([change.key for change in proposal.changes])
        await go_on.wait()

    jobs = await behind.db.collection("jobs", mode="on-demand", on_write=handler)
    writes = [claim(jobs) for _ in range(5)]
    await behind.gates.quiet()
    assert proposed == [[key] for key in range(5)] and not behind.tool.is_locked_out()
    behind.tool.put("jobs", job(4, state="theirs"))
    nothing = claim(jobs, F.state == "no such")
    go_on.set()
    *claimed, conflict = await asyncio.gather(*map(outcome, writes))
    assert [ids(rows) for rows in claimed] == [[key] for key in range(4)]
    assert isinstance(conflict, ConflictError)
    assert await nothing == [] and len(proposed) == 5
    assert not held(jobs)


CHANGES = {
    "a row leaves": ("UPDATE jobs SET value = json_set(value, '$.state', 1) WHERE key = 0", 1, 0),
    "many leave": ("UPDATE jobs SET value = json_set(value, '$.state', 1) WHERE key < 50", 50, 0),
    "a row is deleted": ("DELETE FROM jobs WHERE key = 0", 1, -1),
    "a row comes": ("""INSERT INTO jobs VALUES (-1, '{"id":-1,"state":"new"}')""", -1, 1),
    "the log is lost": (
        "DELETE FROM jobs WHERE key < 2;"
        "DELETE FROM _localsync_log WHERE seq < (SELECT max(seq) FROM _localsync_log)",
        2,
        -2,
    ),
}


@pytest.mark.parametrize("when", ["before the rows arrive", "before the count arrives", "after"])
@pytest.mark.parametrize("change", CHANGES)
async def test_rows_that_were_found_give_way_to_newer_news(behind, jobs, change, when):
    script, first, growth = CHANGES[change]
    log, handler = await behind.db.collection("log"), HeldHandler()

    def look():
        log.put({"id": 1})
        if "count" in when:
            jobs.query().count()
        return jobs.where(NEW).order_by(F.priority).first()["id"], jobs.query().count()

    behind.gates.hold("read")
    write = behind.db.transaction(look, on_write=handler)
    search = await behind.gates.arrival("read")
    behind.gates.let_pass("read")
    await (search.report() if when == "after" else search.run())
    behind.tool.sql.executescript(script)
    await behind.db.refresh()
    behind.gates.open()
    handler.end()
    assert await write == (first, SIZE + growth)
    assert not held(jobs)


@pytest.mark.parametrize("heard", ["by a refresh", "by the commit"])
@pytest.mark.parametrize("when", ["before the rows arrive", "before the count arrives", "after"])
async def test_rows_that_were_found_give_way_to_a_restore(behind, jobs, tmp_path, when, heard):
    """The log grows past the backup's end, and the plain tool's restore takes it back there."""
    log, handler = await behind.db.collection("log"), HeldHandler()
    await log.put({"id": 0})
    plain_copy(behind.db.path, tmp_path / "backup")
    await jobs.where(F.group < 2).delete()

    def look():
        log.put({"id": 1})
        if "count" in when:
            jobs.query().count()
        return jobs.where(NEW).order_by(F.priority).first()["id"], jobs.query().count()

    behind.gates.hold("read")
    write = behind.db.transaction(look, on_write=handler)
    search = await behind.gates.arrival("read")
    behind.gates.let_pass("read")
    await (search.report() if when == "after" else search.run())
    plain_copy(tmp_path / "backup", behind.db.path)
    if heard == "by a refresh":
        await behind.db.refresh()
    behind.gates.open()
    handler.end()
    assert await answered(write) == (0, SIZE)
    assert not held(jobs)


def count_and_add(jobs):
    jobs.put(job(-1, count=jobs.query().count()))


@pytest.mark.parametrize("function", [count_and_add, lambda jobs: jobs.clear()])
async def test_commits_to_another_store_do_not_make_a_store_be_read_again(behind, jobs, function):
    log, handler = await behind.db.collection("log"), HeldHandler()
    behind.gates.hold("read")
    write = behind.db.transaction(lambda: function(jobs), on_write=handler)
    for key in range(2):  # the store, and then the row that is written
        if handler.state == "not asked":
            reading = await behind.gates.arrival("read")
            await reading.run()
            await log.put({"id": key})
            await reading.report()
    assert handler.state == "waiting"
    behind.gates.open()
    handler.end()
    await write


async def test_a_store_that_changed_while_it_was_read_is_read_again(behind, jobs):
    proposed = []

    async def handler(proposal):
        proposed.extend(change.key for change in proposal.changes)

    behind.gates.hold("read")
    write = behind.db.transaction(jobs.clear, on_write=handler)
    reading = await behind.gates.arrival("read")
    behind.gates.let_pass("read")
    await reading.run()
    behind.tool.put("jobs", job(SIZE))
    await behind.db.refresh()
    behind.gates.open()
    await write
    assert sorted(proposed) == list(range(SIZE + 1))
    assert behind.tool.raw_table("jobs") == {}


async def test_a_count_follows_the_connections_own_commits(behind, jobs):
    def add():
        count = jobs.query().count()
        jobs.put(job(count))
        return count

    handlers = [HeldHandler() for _ in range(3)]
    writes = [behind.db.transaction(add, on_write=handler) for handler in handlers]
    await behind.gates.quiet()
    for count, (handler, write) in enumerate(zip(handlers, writes, strict=True), SIZE):
        seen = []
        behind.db.transaction(lambda seen=seen: seen.append(jobs.query().count()))
        assert seen == [SIZE + 3]
        handler.end()
        assert await write == count


async def test_admitted_claims_finish_after_the_connection_has_closed(behind, jobs):
    writes = [claim(jobs) for _ in range(3)]
    behind.tool.put("jobs", job(0, state="theirs"))
    behind.db.close()
    assert [ids(rows) for rows in await asyncio.gather(*writes)] == [[1], [2], [3]]


async def test_a_claim_after_a_replacement_finds_the_new_rows(jobs):
    writes = claim(jobs), jobs.replace([job(7), job(8)]), claim(jobs), jobs.query().delete()
    before, _, after, removed = await asyncio.gather(*writes)
    assert (ids(before), ids(after), sorted(ids(removed))) == ([0], [7], [7, 8])


LOOKS = {
    "a query": (lambda jobs: ids(jobs.where(NEW).order_by(F.priority).all()), [7, 8]),
    "a count": (lambda jobs: jobs.query().count(), 2),
    "a key": (lambda jobs: jobs.get(SIZE), None),
}


@pytest.mark.parametrize("on_write", [None, approve])
@pytest.mark.parametrize("look", LOOKS)
async def test_a_transaction_may_replace_a_store_and_then_look_at_it(behind, jobs, look, on_write):
    function, expected = LOOKS[look]

    def replace_and_look():
        jobs.replace([job(7), job(8)])
        return function(jobs)

    before = behind.db.transaction(lambda: ids(jobs.where(F.priority == 3).all()))
    write = behind.db.transaction(replace_and_look, on_write=on_write)
    later = jobs.put(job(9))
    assert await answered(asyncio.gather(before, write, later)) == [[3], expected, job(9)]
    assert behind.tool.raw_table("jobs") == table(job(7), job(8), job(9))
    assert not held(jobs)


async def test_a_live_query_and_a_listener_hear_only_what_a_claim_changes(jobs):
    heard = []
    jobs.subscribe(heard.extend)
    async with jobs.where(NEW).order_by(F.priority).limit(2).live() as live:
        await asyncio.gather(claim(jobs), claim(jobs))
        assert ids(live.rows) == [2, 3]
    assert [(change.kind, change.key) for change in heard] == [("update", 0), ("update", 1)]

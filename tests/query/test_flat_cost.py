"""In memory, a query's work fits its result: the same rows and lines at ten times the size."""

import gc
import tracemalloc
from types import SimpleNamespace

import pytest

import localsync
from localsync import F, count
from tests.query.test_cost import counting

SIZES = (400, 4000)


async def tracker(size):
    """Each parent has ten jobs, and half of all jobs are in one tie."""
    indexes = [F.parent, (F.state, F.priority), (F.state, F.parent, F.priority), F.tie]
    jobs = localsync.memory_collection("jobs", indexes=indexes)
    parents = localsync.memory_collection("parents", indexes=[F.owner])
    owners = localsync.memory_collection("owners", key="name")
    await jobs.put_many(
        {"id": n, "parent": n // 10, "state": "ab"[n % 2], "priority": n // 4, "tie": n % 2 or None}
        for n in range(size)
    )
    await parents.put_many({"id": n, "owner": f"o{n // 2}"} for n in range(size // 10))
    await owners.put_many({"name": f"o{n}"} for n in range(size // 20))
    family = jobs.join(parents, on=F.jobs.parent == F.parents.id)
    return SimpleNamespace(
        jobs=jobs,
        parents=parents,
        family=family,
        left=parents.join(jobs, on=F.jobs.parent == F.parents.id, how="left"),
        three=family.join(owners, on=F.parents.owner == F.owners.name),
        new=jobs.where(F.state == "a"),
        odd=jobs[size // 2 + 1],
        even=jobs[size // 2],
    )


# Each with the rows in its result, and the most that it may examine.
QUERIES = {
    "by key": (lambda t: t.jobs.where(F.id == 5), 1, 1),
    "by keys": (lambda t: t.jobs.where(F.id.is_in([5, 7.0, -1])), 2, 2),
    "by a range of keys": (lambda t: t.jobs.where((F.id >= 5) & (F.id < 25)), 20, 20),
    "the first page": (lambda t: t.jobs.limit(20), 20, 20),
    "the last page": (lambda t: t.jobs.order_by(F.id.desc()).limit(20), 20, 20),
    "a page by key": (lambda t: t.jobs.order_by(F.id).after(t.odd).limit(20), 20, 20),
    "two equalities": (lambda t: t.new.where(F.priority == 7), 2, 2),
    "an equality and a range": (lambda t: t.new.where(F.priority < 5), 10, 10),
    "an equality and an order": (lambda t: t.new.order_by(F.priority.desc()).limit(5), 5, 5),
    "two equalities and an order": (
        lambda t: t.new.where(F.parent == 3).order_by(F.priority).limit(2),
        2,
        2,
    ),
    "several values and an order": (
        lambda t: t.jobs.where(F.state.is_in(["a", "b"])).order_by(F.priority).limit(5),
        5,
        5,
    ),
    "a page of a compound index": (
        lambda t: t.new.order_by(F.priority).after(t.even).limit(5),
        5,
        5,
    ),
    "opposite directions": (
        lambda t: t.jobs.order_by(F.state, F.priority.desc()).after(t.even).limit(5),
        5,
        5,
    ),
    "deep in a tie": (lambda t: t.jobs.order_by(F.tie).after(t.odd).limit(20), 20, 20),
    "deep in the nulls": (lambda t: t.jobs.order_by(F.tie.desc()).after(t.even).limit(20), 20, 20),
    "past the nulls": (lambda t: t.jobs.where(F.tie != None).order_by(F.tie).limit(5), 5, 5),
    "a parent's children": (lambda t: t.family.where(F.parents.id == 7), 10, 11),
    "a child's parent": (lambda t: t.family.where(F.jobs.id == 7), 1, 2),
    "children by a left join": (lambda t: t.left.where(F.parents.id == 7), 10, 11),
    "an owner's grandchildren": (lambda t: t.three.where(F.owners.name == "o3"), 20, 23),
    "a child's owner": (lambda t: t.three.where(F.jobs.id == 7), 1, 3),
    "a page with its parents": (
        lambda t: t.jobs.limit(20).join(t.parents, on=F.jobs.parent == F.parents.id, how="left"),
        20,
        22,
    ),
    "a count": (lambda t: t.jobs.agg(n=count()), 1, 0),
}


async def test_each_query_examines_only_what_its_result_needs():
    made = await tracker(SIZES[0])
    for name, (make, length, most) in QUERIES.items():
        query = make(made)
        assert len(query.all()) == length, name
        assert min(length, most) <= (await query.explain()).examined <= most, name


async def lines_of(work):
    with counting() as lines:
        await work
    return lines[0]


async def read(query):
    assert query.all() == await query.fetch()
    query.count()


async def follow(query, made):
    async with query.live():
        for collection, keys in ((made.jobs, (1, 5, 7, 30, 75)), (made.parents, (0, 7))):
            for row in [collection[key] for key in keys]:
                await collection.delete(row["id"])
                await collection.put(row)


async def claim(made):
    made.jobs.count()
    await made.new.order_by(F.priority).limit(1).update({"state": "running"})
    await made.jobs.order_by(F.id.desc()).limit(1).delete()


async def test_reading_following_and_claiming_run_as_many_lines_at_ten_times_the_size():
    async def costs(size):
        made = await tracker(size)
        await made.jobs.limit(1).fetch()  # which sorts the keys, once
        lines = {}
        for name, (make, _, _) in QUERIES.items():
            lines[name] = await lines_of(read(make(made)))
            lines[f"{name}, live"] = await lines_of(follow(make(made), made))
        return lines | {"a count and a claim": await lines_of(claim(made))}

    small, large = [await costs(size) for size in SIZES]
    assert [name for name in small if large[name] > 1.3 * small[name]] == []


@pytest.mark.parametrize("leader", ["parents", "jobs"])
async def test_a_live_join_keeps_nothing_of_the_rows_that_it_once_looked_up(leader):
    made = await tracker(SIZES[-1])
    rows, step = (made.parents, 1) if leader == "parents" else (made.jobs, 10)

    async def memory_after(numbers):
        for number in numbers:
            await rows.update(number * step, {"open": True})
            assert len(live.rows) == 10 // step
            await rows.update(number * step, {"open": localsync.MISSING})
        gc.collect()
        ours = tracemalloc.Filter(True, "*/localsync/_query/*")
        return len(tracemalloc.take_snapshot().filter_traces([ours]).traces)

    async with made.family.where(F[leader].open == True).live() as live:
        tracemalloc.start()
        try:
            few, many = await memory_after(range(20)), await memory_after(range(20, 220))
        finally:
            tracemalloc.stop()
    assert many < few + 50

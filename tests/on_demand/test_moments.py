"""Counts and joins on demand show one moment, whatever happens while they read."""

import asyncio
import itertools
import random

import pytest

import localsync
from localsync import F
from localsync._live import running
from localsync._live.subsets import Subset
from localsync._operations.queries import paging
from localsync._storage import lookups
from localsync._storage.search import Search
from tests import seams
from tests.gates import HeldHandler, answered, outcome
from tests.on_demand.test_collections import held

ON = F.todos.project == F.projects.id


@pytest.fixture
def meanwhile(monkeypatch):
    """`meanwhile(change, n)` runs that on the loop, between the nth read and its arrival."""
    pages, changes = itertools.count(), {}

    def hold(owner, name):
        real = getattr(owner, name)

        def read(*args):
            result = real(*args)
            if change := changes.pop(next(pages), None):
                asyncio.run_coroutine_threadsafe(*change()).result()
            return result

        monkeypatch.setattr(owner, name, read)

    def arrange(change, page=0):
        loop = asyncio.get_running_loop()
        changes[next(pages) + 1 + page] = lambda: (change(), loop)
        return changes

    hold(Search, "read")
    hold(lookups, "row")
    return arrange


@pytest.fixture
async def stores(behind):
    todos = behind.db.collection("todos", mode="on-demand", indexes=[F.project])
    projects = behind.db.collection("projects", mode="on-demand")
    await todos.put_many({"id": n, "project": n % 50} for n in range(200))
    await projects.put_many({"id": n, "open": n == 7} for n in range(50))
    return todos, projects


def pairs(rows):
    return [(row["todos"]["id"], row["projects"]["id"]) for row in rows]


def children_of(project):
    return [(n, project) for n in range(project, 200, 50)]


@pytest.fixture(params=[False, True], ids=["as stored", "with a pending write"])
async def pending(request, behind, stores):
    """A query reads one snapshot if no write is pending, and otherwise follows the collections."""
    handler = HeldHandler()
    writes = []
    if request.param:
        writes.append(behind.db.transaction(lambda: stores[0].put({"id": -1}), on_write=handler))
    yield len(writes)
    handler.end(approve=False)
    for write in writes:
        await outcome(write)


async def total(rows):
    [found] = await rows.agg(n=localsync.count()).fetch()
    return found["n"]


async def test_a_count_of_a_store_reads_no_rows(stores, monkeypatch):
    todos, _ = stores
    monkeypatch.setattr(Search, "read", None)
    assert await total(todos) == 200
    assert (await todos.agg(n=localsync.count()).explain()).examined == 0


async def test_a_count_has_pending_writes_on_top(behind, stores):
    todos, _ = stores

    def write():
        todos.put_many([{"id": 1}, {"id": 200}, {"id": 201}, {"id": "201"}])
        todos.delete(2)

    writing = behind.db.transaction(write, on_write=(handler := HeldHandler()))
    await behind.gates.quiet()
    behind.tool.put("todos", {"id": 200})
    behind.tool.put("todos", {"id": 300})
    assert await total(todos) == 200 + 3 - 1 + 1
    handler.end(approve=False)
    await outcome(writing)
    assert (await total(todos), held(todos)) == (202, set())


@pytest.mark.parametrize("change", ["a commit", "a replacement"])
async def test_a_count_takes_in_what_overtakes_its_snapshot(behind, stores, change):
    """A pending write is on top of the newer rows, so it must not be counted on the older."""
    todos, _ = stores
    loop, handles = asyncio.get_running_loop(), behind.db._backend.handles
    handler = HeldHandler()
    writing = behind.db.transaction(lambda: todos.put({"id": -1}), on_write=handler)

    async def overtake():
        if change == "a replacement":
            await todos.replace([{"id": 1}, {"id": 500}])
        else:
            behind.tool.sql.execute("DELETE FROM todos WHERE key < 199")
            behind.tool.put("todos", {"id": 500})
            await behind.db.refresh()

    def begin(*args):
        del handles.begin_with_news
        news = real(*args)
        asyncio.run_coroutine_threadsafe(overtake(), loop).result()
        return news

    real = handles.begin_with_news
    handles.begin_with_news = begin
    assert await total(todos) == 3
    handler.end(approve=False)
    await outcome(writing)


async def test_a_row_by_key_is_no_older_than_what_was_published(behind, stores, meanwhile):
    todos, _ = stores

    async def commit():
        await todos.put({"id": 1, "by": "a commit"})

    async def begin_a_write():
        behind.gates.hold("commit")
        todos.put({"id": 1, "by": "a pending write"})

    meanwhile(commit)
    assert await todos.fetch(1) == {"id": 1, "by": "a commit"}
    meanwhile(begin_a_write)
    assert await todos.fetch(1) == {"id": 1, "by": "a pending write"}


async def test_a_read_sees_each_commit_and_leaves_no_collection_behind(behind, stores):
    todos, _ = stores
    eager = await behind.db.collection("eager")
    for n, read in enumerate([lambda: todos.fetch(1), todos.where(F.id == 1).fetch] * 2):
        await read()
        behind.tool.put("todos", {"id": 1, "n": n})
        behind.tool.put("eager", {"id": 1, "n": n})
        assert await read() in (eager[1], [eager[1]])
        assert eager[1]["n"] == n


async def test_a_join_reads_only_the_partners(stores, pending):
    todos, projects = stores
    joined = todos.join(projects, on=ON)
    for query, expected in [
        (joined.where(F.projects.id == 7), children_of(7)),
        (joined.where(F.todos.id.is_in([3, 54])), [(3, 3), (54, 4)]),
        (todos.order_by(F.id.desc()).limit(1).join(projects, on=ON), [(199, 49)]),
        (joined.where(F.projects.id == 99), []),
    ]:
        assert pairs(await query.fetch()) == expected
        assert (await query.explain()).examined <= (15 if pending else 5)
    assert (held(todos) - {-1}, held(projects)) == (set(), set())


async def test_a_join_looks_up_more_values_than_one_search_takes(stores, pending, monkeypatch):
    todos, projects = stores
    monkeypatch.setattr(paging, "_VALUES_IN_A_LOOKUP", 500)
    await projects.put_many({"id": n, "open": True} for n in range(1200))
    found = await todos.join(projects, on=ON, how="right").where(F.projects.open == True).fetch()
    assert len(found) == 200 + 1200 - 50


@pytest.mark.parametrize("page", [0, 1])
@pytest.mark.parametrize("is_reset", [False, True])
@pytest.mark.parametrize("live", [False, True])
async def test_a_join_shows_no_half_of_a_commit(
    behind, stores, pending, meanwhile, page, is_reset, live
):
    todos, projects = stores

    async def hand_over():
        behind.tool.sql.execute("BEGIN")
        behind.tool.put("projects", {"id": 7, "open": False})
        behind.tool.put("projects", {"id": 8, "open": True})
        behind.tool.put("todos", {"id": 7, "project": 8})
        if is_reset:  # any change of the schema by a tool resets every store
            behind.tool.sql.execute("CREATE TABLE _theirs (x)")
        behind.tool.sql.execute("COMMIT")
        await behind.db.refresh()

    query = todos.join(projects, on=ON).where(F.projects.open == True)
    unmet, after = meanwhile(hand_over, page), [(7, 8), *children_of(8)]
    if live:
        async with query.live() as result:
            assert pairs(result.rows) == after
    else:
        assert pairs(await query.fetch()) in (children_of(7), after)
    assert not unmet and (held(todos) - {-1}, held(projects)) == (set(), set())


@pytest.mark.parametrize("page", [0, 1])
@pytest.mark.parametrize("end", ["cancelled", "closed"])
@pytest.mark.parametrize("live", [False, True])
async def test_a_join_that_is_cut_short_leaves_nothing(behind, stores, meanwhile, page, end, live):
    todos, projects = stores
    query = todos.join(projects, on=ON).where(F.projects.id == 7)

    async def read():
        if not live:
            return await query.fetch()
        async with query.live() as result:
            return result.rows

    async def cut_short():
        if end == "closed":
            behind.db.close()
        else:
            reading.cancel()

    meanwhile(cut_short, page)
    reading = asyncio.ensure_future(read())
    with pytest.raises(
        localsync.ConnectionClosedError if end == "closed" else asyncio.CancelledError
    ):
        await answered(reading)
    assert (held(todos), held(projects)) == (set(), set())
    if end == "cancelled":
        behind.tool.put("todos", {"id": 0, "project": 7})
        assert pairs(await read()) == [(0, 7), *children_of(7)]


@pytest.mark.parametrize("how", ["inner", "left", "right"])
async def test_a_live_join_follows_writes_of_every_kind_and_holds_only_its_rows(behind, how):
    db, pick = behind.db, random.Random(how)
    todos = await db.collection("todos", mode="on-demand", indexes=[F.project])
    projects = await db.collection("projects", mode="on-demand")
    model = {"todos": {}, "projects": {}}
    leader, other = ("projects", "todos") if how == "right" else ("todos", "projects")

    def make():
        return {"id": pick.randrange(8), "project": pick.randrange(8), "open": pick.random() < 0.5}

    def expected(rows):
        found = []
        for mine in rows[leader].values():
            sides = ({leader: mine, other: theirs} for theirs in rows[other].values())
            partners = [row for row in sides if row["todos"]["project"] == row["projects"]["id"]]
            alone = [] if how == "inner" else [{leader: mine, other: None}]
            found += (partners or alone) if mine["open"] else []
        return found

    async def check(rows):
        await db.refresh()
        for found in (live.rows, await query.fetch()):
            assert len(found) == len(expected(rows)) and all(row in found for row in expected(rows))

    query = todos.join(projects, on=ON, how=how).where(F[leader].open == True)
    async with query.live() as live:
        for _ in range(40):
            name = pick.choice(list(model))
            store, row = db.collection(name), make()
            changed = model | {name: model[name] | {row["id"]: row}}
            match pick.choice(["put", "put", "tool", "tool", "delete", "replace", "refused"]):
                case "put":
                    await store.put(row)
                case "tool":
                    behind.tool.put(name, row)
                case "delete":
                    await store.delete(row["id"], missing_ok=True)
                    del changed[name][row["id"]]
                case "replace":
                    await store.replace(changed[name].values())
                case "refused":
                    handler = HeldHandler()
                    write = db.transaction(lambda s=store, r=row: s.put(r), on_write=handler)
                    await behind.gates.quiet()
                    await check(changed)
                    handler.end(approve=False)
                    if await outcome(write):
                        changed = model
            await check(model := changed)
            for side in model:
                wanted = {row[side]["id"] for row in expected(model) if row[side]}
                assert side == leader or held(db.collection(side)) == wanted


async def test_a_live_join_opens_though_each_lookup_brings_another(behind, stores, meanwhile):
    todos, projects = stores
    numbers = itertools.count(1000)

    async def add_a_project():
        number = next(numbers)
        behind.tool.put("projects", {"id": number, "open": True})
        await behind.db.refresh()
        if number < 1100:
            meanwhile(add_a_project)

    meanwhile(add_a_project)
    async with todos.join(projects, on=ON).where(F.projects.open == True).live() as live:
        assert pairs(live.rows) == children_of(7) and next(numbers) < 1100


async def test_a_join_loses_no_row_to_a_reset_as_it_gives_up_looking_up(
    stores, meanwhile, monkeypatch
):
    todos, projects = stores
    await projects.update(8, {"open": True})
    monkeypatch.setattr(paging, "_PAGE", 1)
    monkeypatch.setattr(running, "_MOST_LOOKUPS_IN_A_ROW", 0)
    is_looking_up, has_given_up = asyncio.Event(), asyncio.Event()

    async def replace_the_todos():
        meanwhile(hold_the_lookup)
        await todos.replace({"id": n, "project": n} for n in range(10))
        await is_looking_up.wait()

    async def hold_the_lookup():
        is_looking_up.set()
        await has_given_up.wait()

    def give_up(real, subset):
        real(subset)
        has_given_up.set()

    seams.wrap(monkeypatch, Subset.want_every_match, give_up)
    meanwhile(replace_the_todos, page=1)
    async with todos.join(projects, on=ON).where(F.projects.open == True).live() as live:
        assert pairs(live.rows) == [(7, 7), (8, 8)] and has_given_up.is_set()

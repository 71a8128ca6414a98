"""Several processes write to one database at once."""

import asyncio

import pytest

from localsync import F
from tests.connections.support import raw

OPEN = """
db = await localsync.connect("app", durability="normal")
rows = await db.collection("rows", mode=mode)

def add(amount):
    return lambda row: row.update(n=row["n"] + amount)
"""


@pytest.fixture
async def rows(db):
    return await db.collection("rows")


@pytest.mark.parametrize("mode", ["eager", "on-demand"])
async def test_no_increment_is_lost(tabs, db, rows, mode):
    await rows.put({"id": 1, "n": 0})
    writers = await tabs.start_many(6, OPEN, mode=mode)
    work = "[(await rows.update(1, add(1)))['n'] for _ in range(200)]"
    results = await asyncio.gather(*(tab.run(work) for tab in writers))
    assert sorted(n for each in results for n in each) == list(range(1, 1201))
    assert raw(db.path, "SELECT value FROM rows") == [('{"id":1,"n":1200}',)]


async def test_one_of_two_racing_inserts_wins_and_edits_of_other_fields_survive(tabs, db, rows):
    race = """
    won = []
    for key in range(100):
        try:
            won.append((await rows.insert({"id": key, "winner": me}))["id"])
        except localsync.DuplicateKeyError:
            pass
        await rows.update(key, {me: True})
    won
    """
    a, b = await tabs.start_many(2, OPEN, mode="eager")
    by_a, by_b = await asyncio.gather(a.run(race, me="a"), b.run(race, me="b"))
    assert sorted(by_a + by_b) == list(range(100))
    await db.refresh()
    assert await rows.export() == [
        {"id": key, "winner": "a" if key in by_a else "b", "a": True, "b": True}
        for key in range(100)
    ]


async def test_no_other_process_ever_sees_a_rejected_change(tabs, db, rows):
    await rows.put({"id": 1})
    heard = []
    rows.subscribe(heard.extend)
    await tabs.start("""
        async def handler(proposal):
            if "bad" in proposal.changes[0].fields:
                await later_approved.wait()
                raise PermissionError
            later_approved.set()

        later_approved = asyncio.Event()
        db = await localsync.connect("app")
        rows = await db.collection("rows", on_write=handler)
        writes = rows.update(1, {"bad": 1}), rows.update(1, {"good": 1})
        await asyncio.gather(*writes, return_exceptions=True)
    """)
    await db.refresh()
    assert [change.row for change in heard] == [{"id": 1, "good": 1}]


async def test_a_watcher_never_sees_half_a_transfer(tabs, db, rows):
    savings, totals, joined = await db.collection("savings"), [], []
    await asyncio.gather(rows.put({"id": 1, "n": 1000}), savings.put({"id": 1, "n": 0}))
    for collection in (rows, savings):
        collection.subscribe(lambda _: totals.append(rows[1]["n"] + savings[1]["n"]))
    async with rows.join(savings, on=F.rows.id == F.savings.id).live() as live:
        live.subscribe(lambda changes: joined.extend(change.row for change in changes))
        await tabs.start_many(
            3,
            OPEN
            + """
savings = db.collection("savings")
for _ in range(100):
    await db.transaction(lambda: (rows.update(1, add(-1)), savings.update(1, add(1))))
""",
            mode="eager",
        )
        await db.refresh()
    assert set(totals) == {sum(side["n"] for side in row.values()) for row in joined} == {1000}
    assert savings[1]["n"] == 300


@pytest.mark.parametrize("mode", ["eager", "on-demand"])
async def test_each_job_is_claimed_by_exactly_one_task_of_one_process(tabs, rows, mode):
    await rows.put_many({"id": key, "state": "new", "due": key % 7} for key in range(400))
    work = """
    import time

    new = rows.where(F.state == "new").order_by(F.due)

    def by_the_clock():
        jobs = new.where(F.due <= time.time()).limit(1).all()
        for job in jobs:
            rows.update(job["id"], {"state": "running"})
        return jobs

    async def task(claim):
        while jobs := await claim():
            claimed.extend(job["id"] for job in jobs)

    claimed = []
    claims = [
        lambda: db.transaction(by_the_clock),
        lambda: new.limit(1).update({"state": "running"}),
        lambda: new.limit(1).update(lambda job: job.update(state="running")),
        lambda: new.limit(2).delete(),
    ]
    await asyncio.gather(*map(task, claims * 5))
    claimed
    """
    workers = await tabs.start_many(4, OPEN, mode=mode)
    claims = await asyncio.gather(*(tab.run(work) for tab in workers))
    assert sorted(key for each in claims for key in each) == list(range(400))


async def test_racing_counts_let_in_no_more_rows_than_there_is_room_for(tabs, db, rows):
    """No two insert one key, so only their queries can tell them of one another."""
    work = """
    import uuid

    def enter(query, room, kind):
        if query.count() < room:
            return rows.insert({"id": str(uuid.uuid4()), "kind": kind})

    async def task():
        while await db.transaction(lambda: enter(rows.where(F.kind == "a"), 30, "a")):
            pass
        while await db.transaction(lambda: enter(rows.query(), 60, "b")):
            pass

    _ = await asyncio.gather(*(task() for _ in range(4)))
    """
    workers = await tabs.start_many(3, OPEN, mode="on-demand")
    await asyncio.gather(*(tab.run(work) for tab in workers))
    await db.refresh()
    assert sorted(row["kind"] for row in rows.values()) == ["a"] * 30 + ["b"] * 30


@pytest.mark.parametrize("mode", ["eager", "on-demand"])
async def test_a_live_top_list_opened_amid_writes_follows_them(tabs, db, mode):
    writer = await tabs.start(OPEN, mode="eager")
    writing = writer.run("""
        for step in range(600):
            await rows.put({"id": step % 40, "n": step * 37 % 601})
            note(step)
    """)
    await writer.until(lambda steps: len(steps) > 50)
    final = sorted({step % 40: step * 37 % 601 for step in range(600)}.values())[::-1][:5]
    rows = db.collection("rows", mode=mode, indexes=[F.n])
    async with rows.order_by(F.n.desc()).limit(5).live() as live:
        await writing
        await db.refresh()
        assert [row["n"] for row in live.rows] == final

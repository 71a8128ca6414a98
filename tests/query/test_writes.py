"""A query's `update` and `delete` as writes: whole, optimistic, and decided once."""

import asyncio
from dataclasses import dataclass

import pytest

import localsync
from localsync import F, InvalidRowError
from tests.gates import Rejected, answered, table

JOBS = [{"id": key, "state": "new", "priority": -key} for key in range(4)]
INDEXES = [(F.state, F.priority)]
TAKEN = {"state": "taken"}


def first(jobs, count=2):
    return jobs.where(F.state == "new").order_by(F.priority).limit(count)


def taken(*keys):
    return [JOBS[key] | TAKEN for key in keys]


def take_two(jobs, verb):
    """The write, what it must give, and the rows that it must leave."""
    if verb == "update":
        return first(jobs).update(TAKEN), taken(3, 2), [*JOBS[:2], *taken(2, 3)]
    return first(jobs).delete(), [JOBS[3], JOBS[2]], JOBS[:2]


@pytest.fixture(params=["update", "delete"])
def verb(request):
    return request.param


@pytest.fixture(params=["memory", "eager", "on-demand"])
def make(request, db):
    async def make(**options):
        if request.param == "memory":
            jobs = localsync.memory_collection("jobs", indexes=INDEXES, **options)
        else:
            jobs = await db.collection("jobs", mode=request.param, indexes=INDEXES, **options)
        await jobs.replace(JOBS)
        return jobs

    return make


@pytest.fixture
async def stored(behind, mode):
    jobs = await behind.db.collection("jobs", mode=mode, indexes=INDEXES)
    await jobs.put_many(JOBS)
    return jobs


class Handler:
    def __init__(self):
        self.proposals = []
        self.asked = asyncio.Event()
        self.verdict = asyncio.get_running_loop().create_future()

    async def __call__(self, proposal):
        self.proposals.append({change.key: change.row for change in proposal.changes})
        self.asked.set()
        if not await self.verdict:
            raise Rejected


# All or nothing


@dataclass
class Job:
    id: int
    state: str
    priority: int


def raise_at_the_last(row):
    row.priority = 1 // row.id


def spoil_the_last(row):
    row.priority = row.id or "high"


def move_the_last(row):
    row.state, row.id = "taken", row.id or 9


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (raise_at_the_last, ZeroDivisionError),
        (spoil_the_last, InvalidRowError),
        (move_the_last, InvalidRowError),
        (lambda row: Job(row.id, "taken", 0), TypeError),
    ],
)
async def test_an_edit_that_fails_on_one_row_changes_none(make, edit, error):
    jobs, heard = await make(schema=Job), []
    jobs.subscribe(heard.append)
    write = first(jobs, 4).update(edit)
    with pytest.raises(error):
        await write
    assert (await jobs.export(), heard) == ([Job(**job) for job in JOBS], [])


async def test_a_listener_hears_all_its_rows_at_once(make, verb):
    jobs, heard = await make(), []
    jobs.subscribe(lambda changes: heard.append({c.key for c in changes}), committed=True)
    await take_two(jobs, verb)[0]
    assert heard == [{2, 3}]


async def test_if_storage_refuses_one_row_it_keeps_none(behind, stored, verb):
    behind.tool.abort_writes("jobs", when="old.key = 2", events=[verb])
    with pytest.raises(localsync.StorageError):
        await take_two(stored, verb)[0]
    assert behind.tool.raw_table("jobs") == table(*JOBS)
    assert await stored.query().fetch() == JOBS


@pytest.mark.parametrize("text", ["{not json", '{"id": 9, "state": "new", "priority": "high"}'])
async def test_a_damaged_row_fails_only_a_write_that_has_it_in_its_result(behind, mode, verb, text):
    jobs = await behind.db.collection("jobs", mode=mode, schema=Job)
    await jobs.put_many(JOBS)
    behind.tool.sql.execute("INSERT INTO jobs VALUES (9, ?)", [text])

    def write(query):
        return query.update(TAKEN) if verb == "update" else query.delete()

    with pytest.raises(InvalidRowError) as caught:
        await write(jobs.where(F.id >= 2))
    assert caught.value.key == 9
    assert await jobs.where(F.id < 9).fetch() == [Job(**job) for job in JOBS]
    assert [job.id for job in await write(jobs.where(F.id < 2))] == [0, 1]


# What is shown, and what is stored


async def test_it_shows_at_the_call_and_the_next_one_builds_on_it(behind, verb):
    jobs = await behind.db.collection("jobs", indexes=INDEXES)
    await jobs.put_many(JOBS)
    behind.gates.hold("commit")
    write, result, left = take_two(jobs, verb)
    assert dict(jobs) == table(*left) and jobs.is_pending(3)
    following = first(jobs, 1).update(TAKEN)
    assert behind.tool.raw_table("jobs") == table(*JOBS)
    behind.gates.open()
    assert await asyncio.gather(write, following) == [result, taken(1)]


async def test_it_is_decided_on_rows_that_this_connection_has_not_heard_of(behind, stored, verb):
    urgent = {"id": 7, "state": "new", "priority": -7}
    behind.tool.put("jobs", JOBS[3] | {"state": "theirs"})
    behind.tool.put("jobs", urgent)
    assert [job["id"] for job in await take_two(stored, verb)[0]] == [7, 2]
    assert behind.tool.raw_table("jobs")[3]["state"] == "theirs"


async def test_an_empty_result_is_decided_on_the_newest_rows_too(behind, stored):
    behind.tool.put("jobs", late := {"id": 7, "state": "late"})
    assert await stored.where(F.state == "late").delete() == [late]


async def test_it_needs_no_loaded_collection(db, mode, verb):
    async with localsync.connect("app") as other:
        await other.collection("jobs").put_many(JOBS)
    jobs = db.collection("jobs", mode=mode)
    write, result, left = take_two(jobs, verb)
    assert (await write, await jobs.export()) == (result, left)


async def test_connections_that_claim_at_once_get_each_row_once(mode):
    async def work(jobs):
        claimed = []
        while found := await first(jobs, 1).update(TAKEN):
            claimed += found
        return [job["id"] for job in claimed]

    async with (
        localsync.connect("app", durability="normal") as one,
        localsync.connect("app", durability="normal") as other,
    ):
        queues = [await db.collection("jobs", mode=mode, indexes=INDEXES) for db in (one, other)]
        await queues[0].put_many({"id": n, "state": "new", "priority": n % 3} for n in range(40))
        claims = await answered(asyncio.gather(*map(work, queues * 3)))
    assert sorted(key for keys in claims for key in keys) == list(range(40))


async def test_rows_that_it_leaves_as_they_are_count_and_its_results_are_private(make):
    jobs, heard = await make(), []
    jobs.subscribe(heard.append)
    [job] = await first(jobs, 1).update({"state": "new"})
    assert (job, heard) == (JOBS[3], [])
    job["state"] = "spoilt"
    assert await jobs.query().fetch() == JOBS


async def test_a_rerun_has_the_edit_as_it_was_at_the_call(behind, stored):
    behind.tool.put("jobs", JOBS[3] | {"state": "theirs"})
    fields, writes = {"state": "taken"}, []
    for name in ("ann", "bob"):
        writes.append(first(stored, 1).update(lambda row: row.update(state=name)))  # noqa: B023
    writes.append(first(stored, 1).update(fields))
    fields["state"] = "changed since"
    claimed = [(job["id"], job["state"]) for [job] in await asyncio.gather(*writes)]
    assert claimed == [(2, "ann"), (1, "bob"), (0, "taken")]


# Handlers


@pytest.mark.parametrize("approves", [True, False])
async def test_the_collections_handler_is_asked_once_about_all_the_rows(make, verb, approves):
    jobs = await make(on_write=(handler := Handler()))
    write, result, left = take_two(jobs, verb)
    await answered(handler.asked.wait())
    assert (await jobs.query().fetch(), await jobs.export()) == (left, JOBS)
    handler.verdict.set_result(approves)
    if approves:
        assert await write == result
    else:
        with pytest.raises(Rejected):
            await write
    assert handler.proposals == [{key: table(*left).get(key) for key in (2, 3)}]
    assert await jobs.query().fetch() == await jobs.export() == (left if approves else JOBS)


async def test_the_handler_is_not_asked_when_nothing_changes(make):
    jobs = await make(on_write=(handler := Handler()))
    assert await answered(jobs.where(F.state == "none").delete()) == []
    assert await answered(first(jobs).update({"state": "new"})) == [JOBS[3], JOBS[2]]
    assert handler.proposals == []


async def test_an_approved_write_whose_result_has_other_rows_by_now_conflicts(behind, mode, verb):
    jobs = await behind.db.collection("jobs", mode=mode, on_write=(handler := Handler()))
    await jobs.replace(JOBS)
    write, _, _ = take_two(jobs, verb)
    await answered(handler.asked.wait())
    behind.tool.put("jobs", urgent := {"id": 7, "state": "new", "priority": -7})
    handler.verdict.set_result(True)
    with pytest.raises(localsync.ConflictError):
        await write
    assert behind.tool.raw_table("jobs") == table(*JOBS, urgent)


async def source(sync):
    with sync.batch() as batch:
        batch.truncate()
        for job in JOBS:
            batch.put(job)


async def test_on_a_source_it_shows_until_the_handler_ends(verb):
    jobs = await localsync.memory_collection("jobs", source=source, on_write=(handler := Handler()))
    write, result, left = take_two(jobs, verb)
    assert jobs.query().all() == left
    handler.verdict.set_result(True)
    assert await write == result
    assert (jobs.query().all(), len(handler.proposals)) == (JOBS, 1)
    await jobs.close()


async def test_on_a_source_it_waits_for_the_first_batch(verb):
    jobs = localsync.memory_collection("jobs", source=source, on_write=(handler := Handler()))
    handler.verdict.set_result(True)
    write, result, _ = take_two(jobs, verb)
    assert await answered(write) == result
    await jobs.close()


async def test_on_a_source_it_needs_a_handler(verb):
    jobs = await localsync.memory_collection("jobs", source=source)
    with pytest.raises(ValueError, match="owns its rows; writes need on_write="):
        take_two(jobs, verb)
    await jobs.close()


# Inside a transaction


async def test_it_joins_a_transaction_and_is_undone_with_it(behind, stored, verb):
    log = behind.db.collection("log")

    def take(gives_up):
        write, result, left = take_two(stored, verb)
        log.put({"id": "new", "count": stored.where(F.state == "new").count()})
        if gives_up:
            raise Rejected
        return write, result, left

    with pytest.raises(Rejected):
        await behind.db.transaction(lambda: take(True))
    assert (await stored.query().fetch(), await log.export()) == (JOBS, [])
    write, result, left = await behind.db.transaction(lambda: take(False))
    assert (await write, await stored.export()) == (result, left)
    assert await log.export() == [{"id": "new", "count": 2}]


async def test_inside_a_transaction_its_error_can_be_caught_and_leaves_no_part(behind, stored):
    def carry_on():
        try:
            first(stored, 4).update(lambda row: row.update(priority=1 // row["id"]))
        except ZeroDivisionError:
            first(stored, 1).update(TAKEN)

    await behind.db.transaction(carry_on)
    assert await stored.export() == [*JOBS[:3], *taken(3)]


async def test_a_transaction_must_bring_the_handler_for_it(db, mode, verb):
    jobs = await db.collection("jobs", mode=mode, on_write=(unasked := Handler()))
    await jobs.replace(JOBS)
    with pytest.raises(ValueError, match="on_write"):
        await db.transaction(lambda: take_two(jobs, verb))
    (own := Handler()).verdict.set_result(True)
    _, _, left = await db.transaction(lambda: take_two(jobs, verb), on_write=own)
    assert (await jobs.export(), len(own.proposals), unasked.proposals) == (left, 1, [])


async def test_a_transaction_cannot_make_it_on_a_memory_collection(db, verb):
    await (jobs := localsync.memory_collection("jobs")).put_many(JOBS)
    with pytest.raises(ValueError, match="cannot write to a memory collection"):
        await db.transaction(lambda: take_two(jobs, verb))
    assert jobs.query().all() == JOBS

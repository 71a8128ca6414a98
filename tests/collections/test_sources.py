"""Collections in memory, and when a source makes them ready."""

import asyncio
import itertools
import json
from pathlib import Path

import pytest

import localsync
from localsync import DuplicateKeyError, NotReadyError
from tests.gates import HeldHandler, Witness, answered, outcome, table

CASES = json.loads((Path(__file__).parents[1] / "vectors/readiness.json").read_text())["cases"]


async def started(**options):
    """A loading collection, and its source's `Sync`."""
    handed = asyncio.get_running_loop().create_future()

    async def source(sync):
        handed.set_result(sync)

    rows = localsync.memory_collection("rows", source=source, **options)
    rows.subscribe(len)
    return rows, await handed


async def replay(case):
    rows, sync = await started(on_write=(handler := HeldHandler()))
    with sync.batch() as batch:
        batch.put({"id": "old"})
    if case["start"] == "ready":
        sync.mark_ready()
    write = case["held"] and rows.insert({"id": "held"})
    await asyncio.sleep(0)
    if case["start"] == "error":
        sync.mark_error(OSError())
    statuses = [rows.status]
    rows.on_status(statuses.append)

    def record():
        events = [list(pair) for pair in itertools.pairwise(statuses)]
        del statuses[:-1]
        return {"status": rows.status, "rows": sorted(rows), "events": events}

    found, numbers = {"before": record(), "after_commit": []}, itertools.count(1)
    for intents in case["transactions"]:
        with sync.batch() as batch:
            for intent in intents:
                batch.truncate(**({} if intent == "default" else {"mark_ready": intent}))
                batch.put({"id": f"new{next(numbers)}"})
        found["after_commit"].append(record())
    if write:
        handler.end(approve=case["held"] == "resolves")
        await outcome(write)
    return found | {"after_settle": record()}


async def test_the_recorded_cases_of_readiness():
    assert len(CASES) == 189
    for case in CASES:
        assert case | await replay(case) == case


@pytest.mark.parametrize("intents", list(itertools.product([True, False], repeat=2)))
async def test_batches_made_in_a_listener_come_afterwards_each_with_its_own_intent(intents):
    rows, sync = await started()
    seen = []

    def make_two(changes):
        stop()
        for number, intent in enumerate(intents):
            with sync.batch() as batch:
                batch.truncate(mark_ready=intent)
                batch.put({"id": number})
        seen.append((list(rows), rows.status))

    stop = rows.subscribe(make_two)
    rows.subscribe(lambda _: seen.append((list(rows), rows.status)))
    with sync.batch() as batch:
        batch.put({"id": "first"})
    statuses = ["ready" if any(intents[:end]) else "loading" for end in (1, 2)]
    assert seen == [(["first"], "loading")] * 2 + [([0], statuses[0]), ([1], statuses[1])]


async def test_a_batch_is_published_whole_or_dropped():
    rows, sync = await started()
    witness = Witness(rows, {})
    with pytest.raises(ZeroDivisionError), sync.batch() as batch:
        batch.put({"id": 0})
        1 / 0  # noqa: B018
    with pytest.raises(NotReadyError):
        len(rows)
    with sync.batch() as batch:
        for key in (1, 2, 3):
            batch.put({"id": key})
        batch.delete(2)
    assert witness.shown == [table({"id": 1}, {"id": 3})]


async def test_with_no_source_it_is_ready_and_keeps_its_writes():
    rows = localsync.memory_collection("rows")
    assert rows.status == "ready"
    await rows.replace([{"id": 1}])
    assert isinstance(await outcome(rows.insert({"id": 1})), DuplicateKeyError)
    await rows.update(1, {"n": 1})
    assert await rows.export() == [{"id": 1, "n": 1}]


async def test_with_a_source_a_write_needs_a_handler():
    rows, _ = await started()
    with pytest.raises(ValueError, match="on_write"):
        rows.put({"id": 1})


async def test_a_write_shows_until_its_handler_ends_and_no_batch_runs_it_again():
    rows, sync = await started(on_write=(handler := HeldHandler()))
    with sync.batch() as batch:
        batch.put({"id": 1, "n": 0})
    write = rows.update(1, lambda row: row.update(n=row["n"] + 1))
    with sync.batch() as batch:
        batch.put({"id": 1, "n": 10})
    assert rows[1]["n"] == 1
    handler.end()
    assert (await write, rows[1]) == ({"id": 1, "n": 1}, {"id": 1, "n": 10})


async def test_preload_raises_what_the_source_raised():
    async def source(sync):
        raise OSError("offline")

    rows = localsync.memory_collection("rows", source=source)
    assert await outcome(rows.preload()) is rows.error
    assert (rows.status, str(rows.error)) == ("error", "offline")


async def test_a_source_runs_from_preload_until_close():
    log = []

    async def source(sync):
        log.append("started")
        sync.mark_ready()
        try:
            await asyncio.Event().wait()
        finally:
            log.append("stopped")

    rows = localsync.memory_collection("rows", source=source)
    await asyncio.sleep(0)
    assert log == []
    await rows
    await rows.close()
    assert (log, rows.status) == (["started", "stopped"], "closed")


@pytest.mark.parametrize("next_event", ["a batch", "an error", "close"])
async def test_a_write_is_not_taken_for_a_no_op_before_the_first_batch(next_event):
    rows, sync = await started(on_write=(handler := HeldHandler()))
    caller = asyncio.ensure_future(outcome(rows.delete(1, missing_ok=True)))
    handler.end()
    await asyncio.sleep(0)
    if next_event == "a batch":
        with sync.batch() as batch:
            batch.put({"id": 1})
        assert (await answered(caller), handler.state) == (None, "ended")
    else:
        sync.mark_error(OSError()) if next_event == "an error" else await answered(rows.close())
        assert isinstance(await answered(caller), NotReadyError)

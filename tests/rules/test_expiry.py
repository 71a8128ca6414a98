"""Which rows expire, and when, on every kind of collection."""

import asyncio
import sys
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pydantic
import pytest

from localsync import MISSING, memory_collection
from tests.gates import HeldHandler, Rejected, answered, outcome
from tests.rules.support import ASYNCIO, OWN_ROWS, START, is_clash, on, stored

pytestmark = pytest.mark.usefixtures("clock")

ZONES = [UTC, ZoneInfo("Pacific/Kiritimati"), timezone(-timedelta(hours=11, seconds=7))]


def at(seconds, zone=UTC):
    return datetime.fromtimestamp(START + seconds, zone)


async def survivors(site, rows):
    """Once a row that is due just now has gone, so has all that was due by then."""
    await rows.put({"id": "mark", "until": time.time()})
    await site.until_gone(rows, "mark")
    return set(await stored(rows))


async def test_a_time_that_has_come_deletes_its_row_and_anything_else_stays(site):
    due = [START, START - 0.001, 0, -0.0, -5, 1e-300, *(at(0, zone) for zone in ZONES)]
    due += [datetime(1, 1, 2, tzinfo=UTC), datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)]
    due += [datetime.min.replace(tzinfo=zone) for zone in ZONES]
    later = [START + 0.0001, START + 1, START * 1000, 2**63 - 1, 10**400, 1e308]
    later += [at(0.0001, zone) for zone in ZONES]
    later += [datetime.max.replace(tzinfo=zone) for zone in ZONES]
    no_times = [None, True, False, "0", "now", at(-9).isoformat(), Decimal(1), b"0", [0], {"a": 0}]
    no_times += [datetime(2000, 1, 1), date(2000, 1, 1), timedelta(0), float("nan"), float("inf")]
    no_times += [{"$ls.instant": ["2000-01-01T00:00:00.000000", 0]}]
    staying = dict(enumerate([*later, *no_times]))
    sessions = await site.open(expires="until")
    await sessions.put_many(
        [
            *({"id": f"due {n}", "until": value} for n, value in enumerate(due)),
            *({"id": key, "until": value} for key, value in staying.items()),
            {"id": "without", "nested": {"until": 0}},
        ]
    )
    assert await survivors(site, sessions) == {*staying, "without"}


async def test_rows_go_as_the_clock_reaches_them_whatever_else_they_hold(site, clock):
    sessions = await site.open(expires="until")
    extras = [{}, {"$ls.odd": 1}, {"\0": 1}, {"text": "\0\x01\\u0000"}, {}]
    times = [START + 1, at(2, ZONES[1]), START + 3.0, at(4, ZONES[2]), START + 5]
    await sessions.put_many({"id": n, "until": times[n], **extras[n]} for n in range(5))
    for seconds in range(6):
        clock.now = START + seconds
        assert await survivors(site, sessions) == set(range(seconds, 5))


async def test_the_newest_time_of_a_row_counts(site, clock):
    sessions = await site.open(expires="until")
    await sessions.put_many({"id": key, "until": START + 10} for key in "abcde")
    await sessions.update("a", {"until": START + 30})
    await sessions.update("b", {"until": None})
    await sessions.update("c", {"until": MISSING})
    await sessions.delete("d")
    await sessions.put({"id": "d"})
    clock.now += 20
    assert await survivors(site, sessions) == set("abcd")
    await sessions.update("b", {"until": START})
    assert await survivors(site, sessions) == set("acd")
    clock.now += 10
    assert await survivors(site, sessions) == set("cd")


@on(OWN_ROWS)
async def test_a_replacement_brings_its_own_times(site, clock):
    sessions = await site.open(expires="until")
    await sessions.put_many([{"id": 1, "until": START + 1}, {"id": 2}])
    await sessions.replace([{"id": 1}, {"id": 2, "until": START + 1}])
    clock.now += 1
    assert await survivors(site, sessions) == {1}


async def test_an_expired_row_frees_its_unique_values(site, clock):
    leases = await site.open(unique=["name"], expires="until")
    await leases.put({"id": 1, "name": "a", "until": START + 1})
    assert await is_clash(leases.put, {"id": 2, "name": "a"})
    clock.now += 1
    await site.until_gone(leases, 1)
    assert not await is_clash(leases.put, {"id": 2, "name": "a"})


@dataclass
class AsDataclass:
    id: int
    until: datetime


class AsModel(pydantic.BaseModel):
    id: int
    until: pydantic.AwareDatetime


@pytest.mark.parametrize("schema", [AsDataclass, AsModel])
@on(["eager", "blocking", "memory"])
async def test_typed_rows_expire(site, schema):
    sessions = await site.open(schema=schema, expires="until")
    await sessions.put_many([schema(id=1, until=at(0)), schema(id=2, until=at(1))])
    await site.until_gone(sessions, 1)
    assert await sessions.export() == [schema(id=2, until=at(1))]


@on(ASYNCIO)
async def test_listeners_and_live_queries_hear_a_delete_and_no_handler_is_asked(site, clock):
    asked, heard = [], []

    async def note(proposal):
        asked.extend(change.kind for change in proposal.changes)

    sessions = await site.open(expires="until", on_write=note)
    await sessions.put({"id": 1, "until": START + 1})
    sessions.subscribe(heard.extend, committed=True)
    async with sessions.query().live() as live:
        assert len(live.rows) == 1
        clock.now += 1
        async for rows in live:
            if not rows:
                break
    assert [(change.kind, change.key) for change in heard] == [("delete", 1)]
    assert asked == ["insert"]


@on(ASYNCIO)
@pytest.mark.parametrize("approve", [True, False])
async def test_a_renewal_that_waits_for_its_handler_keeps_the_row(site, clock, approve):
    held, asked = HeldHandler(), asyncio.Event()

    async def hold_updates(proposal):
        if proposal.changes[0].kind == "update":
            asked.set()
            await held(proposal)

    sessions = await site.open(expires="until", on_write=hold_updates)
    await sessions.put_many({"id": key, "until": START + 1} for key in (1, 2))
    renewal = sessions.update(1, {"until": START + 9})
    await asked.wait()
    clock.now += 1
    await site.until_gone(sessions, 2)
    kept = set(await stored(sessions))
    held.end(approve=approve)
    result = await outcome(renewal)
    assert kept == {1}
    if approve:
        assert await survivors(site, sessions) == {1}
    else:
        assert isinstance(result, Rejected)
        await site.until_gone(sessions, 1)


@on(OWN_ROWS)
async def test_more_rows_than_one_step_takes_all_go(site, clock, monkeypatch):
    monkeypatch.setattr("localsync._storage.expiry.AT_ONCE", 4)
    monkeypatch.setattr("localsync._backends.memory_rules._AT_ONCE", 4)
    sessions = await site.open(expires="until")
    await sessions.put_many({"id": n, "until": START + n} for n in range(1, 20))
    clock.now += 17
    await site.until_gone(sessions, 17)
    assert set(await stored(sessions)) == {18, 19}


def first_batch(rows):
    async def source(sync):
        with sync.batch() as batch:
            batch.truncate()
            for row in rows:
                batch.put(row)

    return source


async def test_a_sources_due_rows_are_gone_before_its_collection_is_ready():
    source = first_batch([{"id": 1, "until": START}, {"id": 2, "until": START + 1}])
    sessions, seen = memory_collection("sessions", expires="until", source=source), []
    sessions.on_status(lambda status: status == "ready" and seen.append(list(sessions)))
    await sessions
    assert list(sessions) == [2]
    await sessions.close()
    assert seen == [[2]]


async def test_in_memory_the_work_fits_the_expired_rows(clock):
    async def calls_to_expire_ten(size):
        rows = [{"id": n, "until": clock.now + 1 + (n >= 10)} for n in range(size)]
        sessions = await memory_collection("sessions", expires="until", source=first_batch(rows))
        calls = []
        clock.now += 1
        sys.setprofile(lambda *event: calls.append(None))
        try:
            await sessions
        finally:
            sys.setprofile(None)
        assert len(sessions) == size - 10
        await sessions.close()
        return len(calls)

    assert await calls_to_expire_ten(2000) < 1.5 * await calls_to_expire_ten(20)


def test_a_memory_collection_goes_on_expiring_on_a_later_loop(clock):
    sessions = memory_collection("sessions", expires="until")

    async def fill():
        await sessions.put_many({"id": n, "until": START + n} for n in (1, 2))

    async def come_back():
        clock.now += 1
        assert list(await sessions) == [2]
        async with sessions.changes() as stream:
            clock.now += 1
            assert [change.key for change in await answered(anext(stream))] == [2]

    asyncio.run(fill())
    asyncio.run(come_back())

"""The log stays short, and a connection that falls behind it loads only what it must."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

import localsync
from localsync._storage import layout, log
from localsync._storage.connection import snapshot
from tests.connections.support import raw
from tests.format import sample
from tests.format.history import LOG, bring_up_to_date, insert_many

RESET = [("reset", None)]


async def listen(db, *stores):
    """Store -> what its listener hears. On demand, a store that is loaded again says so."""
    heard = {store: [] for store in stores}
    for store, changes in heard.items():
        collection = await db.collection(store, mode="on-demand")
        collection.subscribe(lambda new, old=changes: old.extend((c.kind, c.key) for c in new))
    return heard


def inserts(keys):
    return [("insert", key) for key in keys]


@pytest.mark.parametrize("unread", [0, 3, LOG])
async def test_a_large_commit_reloads_no_other_store(behind, unread):
    heard = await listen(behind.db, "quiet", "feed")
    async with localsync.connect("app", durability="normal") as other:
        quiet, feed = (other.collection(name, mode="on-demand") for name in heard)
        await quiet.put_many({"id": n} for n in range(unread))
        await feed.put_many({"id": n} for n in range(2 * LOG))
        await quiet.put_many({"id": n} for n in range(unread, unread + 300))
        await behind.db.refresh()
        behind.gates.open()
    assert heard == {"quiet": inserts(range(unread + 300)), "feed": RESET}


@pytest.mark.parametrize("conflict", ["ABORT", "IGNORE", "REPLACE", "FAIL", "ROLLBACK"])
async def test_nor_does_a_plain_tools_whatever_it_does_on_a_conflict(behind, conflict):
    heard = await listen(behind.db, "quiet", "feed")
    behind.tool.sql.execute("PRAGMA recursive_triggers = on")
    for turn in range(2):  # the second must move the mark that the first left
        behind.tool.put("quiet", {"id": turn})
        keys = range(turn * 2 * LOG, (turn + 1) * 2 * LOG)
        behind.tool.sql.execute(insert_many("feed", keys, f"INSERT OR {conflict}"))
        await behind.db.refresh()
    assert heard == {"quiet": inserts([0, 1]), "feed": RESET * 2}


async def test_a_store_is_not_reloaded_for_pushing_out_its_own_few_entries(behind):
    heard = await listen(behind.db, "quiet", "feed")
    behind.tool.put("quiet", {"id": 0})
    behind.tool.sql.execute(insert_many("feed", range(LOG - 100)))
    behind.tool.sql.execute(insert_many("quiet", range(1, 600)))
    await behind.db.refresh()
    assert heard["quiet"] == inserts(range(600))


@pytest.mark.parametrize("trimmed_since", [False, True])
async def test_a_log_that_was_edited_by_hand_reloads_every_store(behind, trimmed_since):
    heard = await listen(behind.db, "quiet", "feed")
    behind.tool.sql.execute(insert_many("feed", range(2 * LOG)))
    behind.tool.put("quiet", {"id": 1})
    behind.tool.put("feed", {"id": -1})
    behind.tool.sql.execute("DELETE FROM _localsync_log WHERE store = 'quiet'")
    if trimmed_since:
        behind.tool.sql.execute(insert_many("feed", range(2 * LOG, 4 * LOG)))
    await behind.db.refresh()
    assert heard == {"quiet": RESET, "feed": RESET}

    if trimmed_since:  # the edit has left the log, and costs nothing more
        behind.tool.put("quiet", {"id": 2})
        behind.tool.sql.execute(insert_many("feed", range(4 * LOG, 6 * LOG)))
        await behind.db.refresh()
        assert heard["quiet"] == RESET + inserts([2])


@pytest.fixture
def old(folder):
    """A file that release 0.1.0 made."""
    folder.mkdir()
    return shutil.copyfile(sample.PATH, folder / "old.sqlite3")


async def test_reading_adds_nothing_to_an_older_file(old):
    async with localsync.connect("old") as db:
        await db.collection("seats")
        await db.collection("values", mode="on-demand").fetch(1)
        await db.refresh()
    assert old.read_bytes() == sample.PATH.read_bytes()


def test_the_first_write_keeps_an_older_files_stores_from_reloading_one_another(old):
    async def write():
        async with localsync.connect("old") as db:
            await db.collection("later").put({"id": 1})

    asyncio.run(write())
    with closing(sqlite3.connect(old)) as sql, snapshot(sql):
        cursor = log.read_tail(sql, 1).head
    raw(old, insert_many("values", range(10, 2 * LOG)))
    with closing(sqlite3.connect(old)) as sql, snapshot(sql):
        assert log.read_tail(sql, cursor).lost == {"values"}


def test_an_older_file_accounts_for_what_is_trimmed_once_it_is_up_to_date(old):
    def tail(cursor):
        with closing(sqlite3.connect(old)) as sql, snapshot(sql):
            return log.read_tail(sql, cursor)

    raw(old, insert_many("values", range(10, 2 * LOG)))
    assert tail(1).lost == {"seats", "values"}
    cursor = tail(1).head
    raw(old, "DELETE FROM seats")
    bring_up_to_date(old)
    schema = raw(old, "PRAGMA schema_version")
    bring_up_to_date(old)
    assert raw(old, "PRAGMA schema_version") == schema
    raw(old, insert_many("values", range(2 * LOG, 4 * LOG)))
    assert tail(1).lost == {"seats", "values"}
    assert tail(cursor).lost == {"values"}
    assert [entry[1:3] for entry in tail(cursor).entries] == [(layout.Logged.DELETE, "seats")] * 3


@pytest.mark.parametrize("seed", range(4))
def test_from_any_position_each_store_has_all_its_entries_or_is_known_to_be_lost(seed):
    """The model is the whole history, which the test writes down as it makes it."""
    chance, stores = random.Random(seed), ["a", "b", "c"]
    with closing(sqlite3.connect(":memory:")) as sql:
        layout.create(sql)
        for store in stores:
            layout.define(sql, store, layout.Store("id"))
        start, history = log.head(sql), []
        for _ in range(25):
            [(oldest,)] = sql.execute("SELECT min(seq) FROM _localsync_log")
            store, first = chance.choice(stores), start + len(history) + 1
            keys = range(first, first + chance.choice([1, 200, 3000, 9900, 12_000]))
            sql.execute(insert_many(store, keys))
            history += [(key, layout.Logged.INSERT, store, key) for key in keys]

            was_in_the_log = max(oldest - 1, start)
            assert log.read_tail(sql, was_in_the_log).lost <= {store}
            for cursor in (was_in_the_log, chance.randrange(start, keys.stop)):
                tail, missed = log.read_tail(sql, cursor), history[cursor - start :]
                assert tail.head == keys[-1]
                assert list(tail.entries) == [each for each in missed if each[2] not in tail.lost]
                assert tail.lost <= {each[2] for each in missed}
                assert tail.gap == bool(tail.lost)

            [(length, span)] = sql.execute(
                "SELECT count(*), max(seq) - min(seq) + 1 FROM _localsync_log"
            )
            assert length == span, "release 0.1.0 would not notice a hole"
            [(kept,)] = sql.execute("SELECT count(*) FROM _localsync_kept")
            assert length < LOG + 256 and kept <= LOG + 512

"""A row past a limit that a plain SQLite tool wrote is a damaged row, and spoils only itself."""

import asyncio
import json
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import localsync
from localsync import F, InvalidRowError
from tests.values.support import sql

MIB = 1024 * 1024


def nested(levels, opening="[", closing="]"):
    return opening * levels + "0" + closing * levels


PAST = {
    "lists": (nested(100), "100 levels"),
    "dicts": (nested(100, '{"a":', "}"), "100 levels"),
    "far": (nested(600), "100 levels"),
    "tuples": (nested(100, '{"$ls.tuple":[', "]}"), "100 levels"),
    "in a dict's key": ('{"$ls.dict":[[' + nested(99, '{"$ls.tuple":[', "]}") + ",1]]}", "100 l"),
    "brackets in strings": (nested(100, '["]",', ',"["]'), "100 levels"),
    "escaped quotes": (nested(100, r'["\"]","\\",', r',"\"["]'), "100 levels"),
    "large": ('"' + "x" * (16 * MIB) + '"', "16 MiB"),
}


async def store(db, key, text):
    sql(db, "INSERT INTO rows (key, value) VALUES (?, ?)", key, text)
    await db.refresh()


async def check(db):
    command = [sys.executable, "-m", "localsync", "check", db.name, "--dir", Path(db.path).parent]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.mark.parametrize("mode", ["eager", "on-demand"])
@pytest.mark.parametrize("case", PAST)
async def test_it_fails_only_the_reads_that_would_return_it(db, case, mode):
    value, limit = PAST[case]
    good = {"id": 1, "n": 1, "v": [0]}
    rows = await db.collection("rows", indexes=[F.v, F.n], mode=mode)
    await rows.put(good)
    async with rows.order_by(F.n, F.v).limit(1).live() as live:
        await store(db, 2, '{"id":2,"n":2,"v":' + value + "}")
        assert live.rows == [good]
        assert await rows.where(F.v >= [0]).fetch() == [good]
        for read in (lambda: rows.fetch(2), rows.where(F.n == 2).fetch, rows.export):
            with pytest.raises(InvalidRowError, match=limit) as refusal:
                await read()
            assert refusal.value.key == 2
        with pytest.raises(InvalidRowError, match=limit):
            await rows.update(2, {"n": 3})
        await rows.put({"id": 2, "n": 0})
        await db.refresh()
        assert live.rows == [{"id": 2, "n": 0}]


@pytest.mark.parametrize(
    "value",
    [
        nested(99),
        "[" + ",".join([nested(98)] * 3) + "]",
        json.dumps("[" * 500 + '"{' * 500),
        json.dumps("\x7f" + "é" * (3 * MIB)),  # past 16 MiB only by its needless escapes
    ],
    ids=["deep", "deep and wide", "brackets in a string", "escapes"],
)
async def test_a_row_within_the_limits_reads(db, value):
    rows = await db.collection("rows")
    await store(db, 1, '{"id":1,"v":' + value + "}")
    assert rows[1] == {"id": 1, "v": json.loads(value)}


@pytest.mark.parametrize(
    ("fields", "key"),
    [("id", "x" * 1025), (("a", "b"), ("x" * 1025, 1)), (("a", "b"), ("x" * 600, "y" * 600))],
    ids=["str", "one part", "both parts"],
)
async def test_a_row_under_too_long_a_key_can_be_deleted(db, fields, key):
    rows = await db.collection("rows", key=fields, indexes=[F.v])
    if fields == "id":
        await store(db, key, json.dumps({"id": key}))
    else:
        column = json.dumps(key, separators=(",", ":")).encode()
        await store(db, column, json.dumps(dict(zip(fields, key, strict=True))))
    assert list(rows) == [key]
    for read in (lambda: rows[key], rows.query().all):
        with pytest.raises(InvalidRowError, match="1 KiB") as refusal:
            read()
        assert refusal.value.key == key
    await rows.delete(key)
    assert sql(db, "SELECT * FROM rows") == []


async def test_check_reports_each(db):
    await db.collection("rows")
    await store(db, 1, '{"id":1,"v":' + PAST["lists"][0] + "}")
    await store(db, 2, '{"id":2,"v":' + PAST["large"][0] + "}")
    await store(db, "x" * 1025, json.dumps({"id": "x" * 1025}))
    status, output = await check(db)
    assert status == 1
    assert all(limit in output for limit in ("100 levels", "16 MiB", "1 KiB"))


async def test_the_deepest_tagged_row_that_can_be_written_reads():
    value = datetime(2025, 3, 1, tzinfo=timezone(timedelta(hours=1), "a\0name"))
    for _ in range(99):
        value = {1: value}  # three levels of JSON each
    rows = localsync.memory_collection("rows")
    await rows.put({"id": 1, "v": value})
    assert rows[1] == rows.order_by(F.v).first() == {"id": 1, "v": value}

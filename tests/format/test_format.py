"""A file of format 1 opens whole, today's code still writes the same, and the manual is true."""

import asyncio
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import localsync
from localsync import F
from localsync._values.codec import READERS
from tests.format import sample
from tests.format.history import bring_up_to_date
from tests.values.strategies import spelled

MANUAL = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text(encoding="utf-8")


@pytest.fixture
def copy(folder):
    folder.mkdir()
    return shutil.copyfile(sample.PATH, folder / "old.sqlite3")


def query(path, statement):
    with closing(sqlite3.connect(path)) as sql:
        return sql.execute(statement).fetchall()


async def test_an_existing_file_opens_with_every_value_and_key(copy):
    async with localsync.connect("old", create=False) as db:
        assert db.version == 7
        assert (await db.info()).stores == {"seats": 3, "values": 38}
        for store, (fields, rows) in sample.STORES.items():
            collection = await db.collection(store)
            for row in rows:
                key = row[fields] if isinstance(fields, str) else tuple(map(row.get, fields))
                assert spelled(collection[key]) == spelled(row)


async def test_an_existing_file_takes_writes_and_keeps_its_index_and_log(copy):
    [(index,)] = query(copy, "SELECT name FROM sqlite_master WHERE sql GLOB 'CREATE INDEX*'")
    assert index.startswith("_localsync_")
    async with localsync.connect("old") as db, localsync.connect("old") as other:
        followed = await other.collection("seats")
        seats = await db.collection("seats", mode="on-demand", indexes=[F.price])
        await seats.update(("F", 12), {"price": 5})
        cheap = await seats.where(F.price < 20).order_by(F.price).fetch()
        assert [(row["number"], row["price"]) for row in cheap] == [(12, 5), (-1, 10)]
        await other.refresh()
        assert followed["F", 12]["price"] == 5
    assert query(copy, "PRAGMA integrity_check") == [("ok",)]


async def test_a_new_file_is_written_as_the_existing_one_was(copy, folder):
    new = await sample.make(folder)
    await asyncio.to_thread(bring_up_to_date, copy)
    for statement in (
        "SELECT * FROM pragma_application_id, pragma_user_version, pragma_journal_mode",
        "SELECT name, sql FROM sqlite_master WHERE type <> 'index' ORDER BY name",
        "SELECT * FROM _localsync_meta",
        "SELECT * FROM _localsync_stores",
        "SELECT key, value FROM seats ORDER BY key",
        'SELECT key, value FROM "values" ORDER BY key',
    ):
        assert query(new, statement) == query(copy, statement)


def test_the_manual_shows_every_tag_as_it_is_stored(copy):
    examples = dict(
        re.findall(r"^\| `([a-z]+)` \| .* \| `(\{\"\$ls\..*\})` \|", MANUAL, re.MULTILINE)
    )
    assert examples.keys() == READERS.keys()
    stored = dict(query(copy, 'SELECT key, value FROM "values"'))
    for example in examples.values():
        assert any(text.endswith(f'"value":{example}}}') for text in stored.values()), example


async def test_the_manuals_sql_reaches_a_running_program(db):
    todos = await db.collection("todos")
    await todos.put_many({"id": n, "done": False} for n in (1, 2))
    await db.collection("seats", key=("row", "number"))
    [script] = re.findall(r"```sql\n\.timeout 5000\n(.*?)```", MANUAL, re.DOTALL)

    def run():
        with closing(sqlite3.connect(db.path)) as sql:
            sql.executescript(script)

    await asyncio.to_thread(run)
    await db.refresh()
    assert spelled(await todos.export()) == spelled(
        [{"id": 1, "done": True}, {"id": 3, "text": "tea"}]
    )

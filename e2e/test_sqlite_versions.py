"""Two Pythons with different versions of SQLite share one indexed file."""

import os
import subprocess
import sys

import pytest

OTHER = os.environ.get("LOCALSYNC_OTHER_PYTHON")

PROGRAM = """
import asyncio, json, sqlite3, sys
import localsync
from localsync import F
from tests.on_demand.awkward import ODD_NAMES, PLAIN, VALUES

async def main(turn):
    fields = [F.v, F.v.lower(), F.t[0], *(F[name] for name in ODD_NAMES)]
    async with localsync.connect("app") as db, localsync.connect("app") as second:
        sql = sqlite3.connect(db.path, isolation_level=None)
        rows = await db.collection("rows", mode="on-demand", indexes=fields)
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

        def shifted(values, first):
            for key, value in enumerate(values[turn:] + values[:turn], first):
                yield {"id": key, "v": value, "t": [value], **dict.fromkeys(ODD_NAMES, value)}

        eager = await second.collection("rows")
        for field in fields:
            for value in VALUES:
                found = await rows.where(field == value).fetch()
                assert repr(found) == repr(eager.where(field == value).all())

        await rows.put_many(shifted(VALUES, 0))
        for row in shifted(PLAIN, 1000):
            sql.execute("REPLACE INTO rows VALUES (?, ?)", [row["id"], json.dumps(row)])
        assert sql.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    print(sqlite3.sqlite_version)

asyncio.run(main(int(sys.argv[1])))
"""


@pytest.mark.skipif(not OTHER, reason="LOCALSYNC_OTHER_PYTHON names no second Python")
def test_a_file_indexed_by_one_and_written_by_the_other_is_sound_in_both(request):
    versions = {
        subprocess.check_output([python, "-c", PROGRAM, str(turn)], cwd=request.config.rootpath)
        for turn, python in enumerate([sys.executable, OTHER, sys.executable])
    }
    assert len(versions) == 2


# Each of these is parsed to a neighbouring float by some version: 3.32, 3.46 and 3.53.
FLOATS = """
import asyncio, sqlite3, sys
import localsync
from localsync import F

TEXTS = ["0.586290818765624", "83428268.394111", "437543969974874691483605937042.590541728e200"]

async def main(turn):
    async with localsync.connect("app") as db:
        rows = await db.collection("rows", mode="on-demand", indexes=[F.v])
        sql = sqlite3.connect(db.path, isolation_level=None)
        if turn == "write":
            for key, text in enumerate([*TEXTS, "1", "1e9", "1e300"]):
                sql.execute("INSERT INTO rows VALUES (?, ?)", [key, f'{{"id":{key},"v":{text}}}'])
        else:
            for key, text in enumerate(TEXTS):
                row = {"id": key, "v": float(text)}
                assert await rows.where(F.v == row["v"]).fetch() == [row]
                assert await rows.where(F.v >= row["v"]).order_by(F.v).limit(1).fetch() == [row]
        if turn == "move":
            for key in range(len(TEXTS)):
                await rows.update(key, {"v": "moved"})
            for limit in range(1, 7):
                page = await rows.order_by(F.v).limit(limit).fetch()
                assert [row["id"] for row in page] == [3, 4, 5, 0, 1, 2][:limit]
        print([sql.execute("SELECT json_extract(?, '$')", [text]).fetchone() for text in TEXTS])

asyncio.run(main(sys.argv[1]))
"""


@pytest.mark.skipif(not OTHER, reason="LOCALSYNC_OTHER_PYTHON names no second Python")
@pytest.mark.parametrize("writer", ["this", "the other"])
@pytest.mark.parametrize("then", ["repair", "move"])
def test_floats_that_they_parse_differently_are_found_and_repaired(request, writer, then):
    first, second = [sys.executable, OTHER][:: 1 if writer == "this" else -1]

    def run(python, *args):
        return subprocess.run([python, *args], cwd=request.config.rootpath, capture_output=True)

    written = run(first, "-c", FLOATS, "write")
    read = run(second, "-c", FLOATS, "move" if then == "move" else "read")
    assert (written.returncode, read.returncode) == (0, 0), written.stderr + read.stderr
    check = ["-m", "localsync", "check", "app"]
    if then == "repair":
        assert run(second, *check).returncode == (written.stdout != read.stdout)
    assert run(second, *check, "--repair").returncode == 0
    assert run(second, *check).returncode == 0

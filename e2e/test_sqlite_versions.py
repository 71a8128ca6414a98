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

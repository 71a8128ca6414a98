"""The rows of `format-1.sqlite3`, and the script that made it: `python -m tests.format.sample`.

The file stands for users' existing data. Never make it again; a new format gets a new file.
"""

import asyncio
import tempfile
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import localsync
from localsync import F

PATH = Path(__file__).with_name("format-1.sqlite3")
VERSION = 7
_UUID = UUID("12345678-1234-5678-1234-567812345678")
_BERLIN = ZoneInfo("Europe/Berlin")

VALUES = {
    "none": None,
    "bool": True,
    "int": -(2**63),
    "big int": 2**64,
    "huge int": -(2**2000),
    "float": 1.0,
    "negative zero": -0.0,
    "nan": float("nan"),
    "infinities": [float("inf"), float("-inf")],
    "str": 'café ☕ "\\\n\x1b\x9b',
    "awkward str": "a\0\ud800",
    "bytes": b"\x00\xff",
    "bytearray": bytearray(b"hi"),
    "list": [1, "1", [], {}],
    "tuple": (1, ("a",)),
    "set": {2, 1},
    "frozenset": frozenset({"a"}),
    "dict": {"b": 1, "a": {"c": None}},
    "dict with other keys": {1: "a", (2, 3): "b"},
    "dict like a tag": {"$ls.date": "2025-03-01"},
    "date": date(2025, 3, 1),
    "time": time(9, 30),
    "aware time": time(9, 30, tzinfo=timezone(timedelta(hours=-5), "EST")),
    "datetime": datetime(2025, 3, 1, 9, 30, 0, 250),
    "utc": datetime(2025, 3, 1, 9, 30, tzinfo=UTC),
    "offset": datetime(2025, 3, 1, 9, 30, tzinfo=timezone(timedelta(hours=1))),
    "zoned": datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=_BERLIN),
    "timedelta": timedelta(days=-1, seconds=2, microseconds=3),
    "decimal": Decimal("19.90"),
    "uuid": _UUID,
}

STORES = {
    "values": (
        "id",
        [{"id": name, "value": value} for name, value in VALUES.items()]
        + [{"id": key, "value": 5} for key in (1, "1", 2**63 - 1, "", "é", "a\0", "\ud800", _UUID)],
    ),
    "seats": (
        ("row", "number"),
        [
            {"row": "F", "number": 12, "price": 30},
            {"row": "F", "number": "12", "price": 20},
            {"row": _UUID, "number": -1, "price": 10},
        ],
    ),
}
"""Store -> its key fields and its rows."""


async def make(folder):
    async with localsync.connect("sample", directory=folder, version=VERSION) as db:
        await db.collection("seats", key=STORES["seats"][0], mode="on-demand", indexes=[F.price])
        for store, (key, rows) in STORES.items():
            await db.collection(store, key=key).put_many(rows)
    return db.path


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, open(PATH, "xb") as target:
        target.write(asyncio.run(make(scratch)).read_bytes())

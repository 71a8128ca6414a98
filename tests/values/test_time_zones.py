"""Any time zone keeps its instant and its wall clock, and whatever a value raises is refused."""

import io
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Any

import pydantic
import pytest
import pytz
from dateutil import tz

import localsync
from localsync import F, InvalidRowError


class Nameless(tzinfo):
    def utcoffset(self, moment):
        return timedelta(hours=moment.month)


def from_file(name, key):
    path = next(path for folder in zoneinfo.TZPATH if (path := Path(folder, name)).exists())
    return zoneinfo.ZoneInfo.from_file(io.BytesIO(path.read_bytes()), key)


BERLIN = pytz.timezone("Europe/Berlin")
SUMMER, REPEATED = datetime(2025, 7, 1, 12), datetime(2025, 10, 26, 2, 30)
# Each with its wall clock and its offset in minutes.
MOMENTS = {
    "pytz": (BERLIN.localize(SUMMER), SUMMER, 120),
    "pytz, first of two": (BERLIN.localize(REPEATED, is_dst=True), REPEATED, 120),
    "pytz, second of two": (BERLIN.localize(REPEATED, is_dst=False), REPEATED, 60),
    "pytz, not localized": (SUMMER.replace(tzinfo=BERLIN), SUMMER, 53),
    "pytz, UTC": (SUMMER.replace(tzinfo=pytz.utc), SUMMER, 0),
    "dateutil": (SUMMER.replace(tzinfo=tz.gettz("Europe/Berlin")), SUMMER, 120),
    "dateutil, second": (REPEATED.replace(tzinfo=tz.gettz("Europe/Berlin"), fold=1), REPEATED, 60),
    "dateutil, a rule": (SUMMER.replace(tzinfo=tz.tzstr("EST5EDT")), SUMMER, -240),
    "no key": (SUMMER.replace(tzinfo=from_file("Europe/Berlin", None)), SUMMER, 120),
    "a wrong key": (SUMMER.replace(tzinfo=from_file("Europe/Berlin", "UTC")), SUMMER, 120),
    "no name": (SUMMER.replace(tzinfo=Nameless()), SUMMER, 420),
}


@dataclass
class Data:
    id: int
    at: datetime


class Model(pydantic.BaseModel):
    id: int
    at: pydantic.AwareDatetime


def at(row):
    return row["at"] if isinstance(row, dict) else row.at


def set_at(row, value):
    (row if isinstance(row, dict) else vars(row))["at"] = value


@pytest.mark.parametrize("schema", [None, Data, Model])
async def test_a_datetime_keeps_its_instant_and_wall_clock_in_rows_and_queries(db, mode, schema):
    rows = await db.collection("rows", schema=schema, mode=mode, indexes=[F.at])
    other = {"id": 1, "at": datetime(2000, 1, 1, tzinfo=UTC)}
    for name, (moment, wall, minutes) in MOMENTS.items():
        offset = timedelta(minutes=minutes)
        for write in (
            lambda moment=moment: rows.put({"id": 1, "at": moment}),
            lambda moment=moment: rows.update(1, {"at": moment}),
            lambda moment=moment: rows.update(1, lambda row: set_at(row, moment)),
        ):
            await rows.put(other)
            back = at(await write())
            assert (back.replace(tzinfo=None), back.tzinfo) == (wall, timezone(offset)), name
        for constant in (moment, (wall - offset).replace(tzinfo=UTC)):
            assert len(await rows.where(F.at == constant).fetch()) == 1, name
            assert await rows.where(F.at > constant).fetch() == [], name


async def test_an_upgrade_stores_them_alike():
    moment, wall, _ = MOMENTS["pytz"]

    async def migrate(upgrade):
        await upgrade.put_many("rows", [{"id": 1, "at": moment}])
        await upgrade.transform("rows", {"again": moment})
        with pytest.raises(InvalidRowError, match=r"'bad'.* raised"):
            await upgrade.transform("rows", {"bad": RAISING["a time zone"]})

    async with localsync.connect("app", version=1, on_upgrade=migrate) as db:
        row = await db.collection("rows").fetch(1)
    assert (row, row["at"].hour) == ({"id": 1, "at": moment, "again": moment}, wall.hour)


@pytest.mark.parametrize("zone", [pytz.FixedOffset(90), tz.tzoffset("IST", 5400)])
async def test_a_time_keeps_its_offset(db, mode, zone):
    rows = await db.collection("rows", mode=mode)
    back = at(await rows.put({"id": 1, "at": time(9, tzinfo=zone)}))
    assert back.isoformat() == "09:00:00+01:30"
    assert len(await rows.where(F.at == time(9, tzinfo=zone)).fetch()) == 1


@pytest.mark.parametrize("zone", [BERLIN, tz.gettz("Europe/Berlin")])
async def test_a_time_in_a_zone_that_has_no_offset_without_a_date_is_refused(zone):
    with pytest.raises(InvalidRowError, match=r"'at' has the time zone .* no offset"):
        localsync.memory_collection("rows").put({"id": 1, "at": time(9, tzinfo=zone)})
    with pytest.raises(TypeError, match="no offset"):
        F.at.is_in([time(9, tzinfo=zone)])


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


def fail(*args):
    raise Unspeakable


def broken(base, *methods):
    return type("Broken", (base,), dict.fromkeys(methods, fail))


RAISING = {
    "a time zone": SUMMER.replace(tzinfo=broken(tzinfo, "utcoffset")()),
    "a time's zone": time(9, tzinfo=broken(tzinfo, "utcoffset")()),
    "a datetime": broken(datetime, "date", "__repr__")(2025, 1, 1),
    "a list": broken(list, "__iter__")([1]),
    "a dict": broken(dict, "items")(a=1),
    "a str": broken(str, "__len__")("a"),
}


@dataclass
class Loose:
    id: int
    at: Any = None


@pytest.mark.parametrize("schema", [None, Loose])
@pytest.mark.parametrize("name", RAISING)
async def test_whatever_a_value_raises_is_an_invalid_row(name, schema):
    rows = localsync.memory_collection("rows", schema=schema)
    await rows.put({"id": 1, "at": 0})
    value = [RAISING[name]]
    for write in (
        lambda: rows.put({"id": 1, "at": value}),
        lambda: rows.update(1, {"at": value}),
        lambda: rows.update(1, lambda row: set_at(row, value)),
        lambda: rows.update(2, {}, default={"at": value}),
    ):
        with pytest.raises(InvalidRowError, match=r"field 'at'\[0\] cannot be stored") as refusal:
            await write()
        assert (refusal.value.field, type(refusal.value.__cause__)) == ("at", Unspeakable)
    assert at(rows[1]) == 0


@pytest.mark.parametrize("schema", [None, Loose])
async def test_so_is_what_the_row_itself_raises_but_not_what_an_edit_does(schema):
    rows = localsync.memory_collection("rows", schema=schema)
    await rows.put({"id": 1})
    row = broken(dict, "__iter__", "keys", "items", "get", "__getitem__")(id=1)
    fields = broken(Mapping, "__iter__", "__len__", "__getitem__")()
    for write in (
        lambda: rows.put(row),
        lambda: rows.update(1, fields),
        lambda: rows.update(2, {}, default=row),
    ):
        with pytest.raises(InvalidRowError, match="Unspeakable"):
            await write()
    with pytest.raises(Unspeakable):
        await rows.update(1, fail)


async def test_so_is_what_a_validator_or_a_property_raises():
    failing = dataclass(type("Failing", (Loose,), {"__post_init__": fail}))
    with pytest.raises(InvalidRowError, match="Unspeakable"):
        localsync.memory_collection("rows", schema=failing).put({"id": 1})
    row = Loose(1)
    row.__class__ = type("Sub", (Loose,), {"at": property(fail)})
    with pytest.raises(InvalidRowError, match="Unspeakable"):
        localsync.memory_collection("rows", schema=Loose).put(row)

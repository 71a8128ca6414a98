"""Values are those of their column, both ways, whatever the server's own formats are."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from localsync import MISSING, deep_equals
from localsync.postgres import Table
from localsync.replication import Patch
from tests.postgres.support import Machine, insert, loaded
from tests.replication.conformance import codes, update

TYPES = """
    CREATE TYPE mood AS ENUM ('good', 'so "so"');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN price AS numeric(6, 2);
    CREATE DOMAIN prices AS price[];
"""
NOON = datetime(2024, 2, 3, 12, 0, 0, 250000)
EAST = timezone(timedelta(hours=2))
PRECISE = Decimal("0.12345678901234567890123")

# The column's type, a value, and the same in SQL.
EXACT = [
    ("bool", False, "false"),
    ("int2", -32768, "-32768"),
    ("int8", 2**63 - 1, "9223372036854775807"),
    ("float8", 0.1 + 0.2, "0.30000000000000004"),
    ("float8", float("nan"), "'NaN'"),
    ("float4", float("-inf"), "'-Infinity'"),
    ("float4", 0.1, "0.1"),
    ("numeric", Decimal("1.500"), "1.500"),
    ("numeric", Decimal("NaN"), "'NaN'"),
    ("text", "it's $text$ \\ \" {} %s $1 é😀\n", "E'it''s $text$ \\\\ \" {} %s $1 é😀\\n'"),
    ("varchar(3)", "", "''"),
    ("bytea", b"\0\xff\\", "'\\x00ff5c'"),
    ("uuid", UUID(int=1), "'00000000-0000-0000-0000-000000000001'"),
    ("date", date(1, 2, 3), "'0001-02-03'"),
    ("date", "infinity", "'infinity'"),
    ("date", "0044-03-15 BC", "'0044-03-15 BC'"),
    ("time", time(1, 2, 3, 400), "'01:02:03.0004'"),
    ("time", "24:00:00", "'24:00'"),
    ("timetz", time(1, 2, tzinfo=EAST), "'01:02+02'"),
    ("timestamp", NOON, "'2024-02-03 12:00:00.25'"),
    ("timestamp", "10000-01-01 00:00:00", "'10000-01-01'"),
    ("timestamptz", NOON.replace(tzinfo=UTC), "'2024-02-03 13:00:00.25+01'"),
    ("timestamptz", "-infinity", "'-infinity'"),
    ("interval", timedelta(), "'PT0S'"),
    ("interval", timedelta(days=400, microseconds=5), "'P400DT0.000005S'"),
    ("interval", -timedelta(days=1, seconds=1.5), "'P-1DT-1.5S'"),
    ("interval", "1 year 2 mons", "'P14M'"),
    ("jsonb", {"a": [1, 2.5, None, True, "é"]}, """'{"a": [1, 2.5, null, true, "é"]}'"""),
    ("jsonb", [PRECISE, 10**30], f"'[{PRECISE}, {10**30}]'"),
    ("json", "text", """'"text"'"""),
    ("json", {"b": 1, "a": {}}, """'{"b":1,"a":{}}'"""),
    ("int4[]", [[1, None], [3, 4]], "'{{1,NULL},{3,4}}'"),
    ("text[]", ["NULL", None, "", 'a,"}\\'], "ARRAY['NULL', NULL, '', 'a,\"}\\']"),
    ("varchar(2)[]", [], "'{}'"),
    ("bytea[]", [b"\0"], "ARRAY['\\x00']"),
    ("date[]", [date(2024, 2, 3), "infinity"], "'{2024-02-03,infinity}'"),
    ("json[]", [[1], {"a": "b"}], """ARRAY['[1]', '{"a":"b"}']"""),
    ("mood", 'so "so"', "'so \"so\"'"),
    ("mood[]", ["good", 'so "so"'], "ARRAY['good', 'so \"so\"']"),
    ("price", Decimal("1.50"), "1.5"),
    ("prices", [Decimal("1.50")], "'{1.5}'"),
    ("pair", '(1,"a b")', "ROW(1, 'a b')"),
    ("inet", "10.0.0.1", "'10.0.0.1'"),
    ("int4range", "[1,5)", "'[1,4]'"),
    ("point", "(1.5,2)", "'1.5, 2'"),
    ("box[]", ["(1,1),(0,0)", "(2,2),(0,0)"], "'{(1,1),(0,0);(2,2),(0,0)}'"),
    ("bit(3)", "101", "B'101'"),
    ("oid", "7", "7"),
]

# The column's type, a value, and what it becomes.
CHANGED = [
    ("numeric(6, 2)", Decimal("1.005"), Decimal("1.01")),
    ("price", 1.005, Decimal("1.01")),
    ("prices", (Decimal("1.005"), 2), [Decimal("1.01"), Decimal("2.00")]),
    ("numeric", 10**5000, Decimal(10**5000)),
    ("float4", 0.123456789, 0.12345679),
    ("float8", 3, 3.0),
    ("char(3)", "a", "a  "),
    ("bytea", bytearray(b"a"), b"a"),
    ("uuid", str(UUID(int=1)), UUID(int=1)),
    ("timestamp(0)", NOON, NOON.replace(microsecond=0)),
    ("timestamptz", NOON.replace(tzinfo=ZoneInfo("Asia/Tokyo")), NOON.replace(hour=3, tzinfo=UTC)),
    ("jsonb", {"bb": (1,), "a": Decimal("1.50")}, {"a": 1.5, "bb": [1]}),
    ("inet", "10.0.0.1/32", "10.0.0.1"),
    ("text", MISSING, None),
    ("jsonb", None, None),
]

UNFIT = {
    "bool": [1, "true"],
    "int2": [2**15, 1.5, Decimal("1.5"), True, "1", [1], 10**5000],
    "float4": [1e39, "1"],
    "numeric(3, 1)": [100, "many"],
    "text": [1, b"a", "a\0", "\ud800", {"a": 1}],
    "varchar(3)": ["long"],
    "varchar(3)[]": [["long"], "abc", [["a"], "b"], [1], {"a"}],
    "bit(3)": ["1010"],
    "bytea": ["a"],
    "uuid": ["a", 1],
    "date": [NOON, "soon"],
    "time": [time(1, tzinfo=UTC)],
    "timestamp": [NOON.replace(tzinfo=UTC), NOON.date()],
    "timestamptz": [NOON],
    "jsonb": [float("nan"), {1: 2}, [b"a"], {"a": {1}}, "\0", {"\ud800": 1}, NOON, 10**5000],
    "mood": ["bad", 1],
    "tsquery": ["a & &"],
    "regclass": ["nowhere"],
}


@pytest.fixture
async def odd_server(site, postgres_database):
    """Its sessions have formats that are not the usual ones."""
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "IntervalStyle = sql_standard",
        "TimeZone = 'America/Caracas'",
        "extra_float_digits = -3",
        "bytea_output = escape",
        "standard_conforming_strings = off",
        "client_encoding = LATIN1",
    ]:
        await site.sql(f"ALTER DATABASE {postgres_database} SET {setting}")
    return await site.connect(site.direct_url)


async def install_columns(site, types):
    """The table `items`, with a column of each type. Returns their names."""
    names = [f"c{number}" for number in range(len(types))]
    columns = ", ".join(f"{name} {type}" for name, type in zip(names, types, strict=True))
    await site.install(f"{TYPES} CREATE TABLE items (id int PRIMARY KEY, {columns})", "items")
    return names


def assert_same(row, expected):
    for name, value in expected.items():
        assert deep_equals(row[name], value, strict=True), (name, row[name])


async def test_each_value_is_read_and_written_as_sql_has_it(site, odd_server):
    names = await install_columns(site, [type for type, _, _ in EXACT])
    values = dict(zip(names, [value for _, value, _ in EXACT], strict=True))
    machine = await loaded(odd_server)
    constants = ", ".join(f"({sql})::{type}" for type, _, sql in EXACT)
    await site.sql(f"INSERT INTO items VALUES (1, {constants})")
    assert await machine.decide(insert(2, **values)) is None

    as_text = ", ".join(f"{name}::text" for name in names)
    by_sql, by_us = await site.sql(f"SELECT {as_text} FROM items ORDER BY id")
    assert by_us == by_sql
    await machine.pull()
    assert_same(machine.items[1], values)
    assert_same((await loaded(odd_server)).items[1], values)


async def test_a_check_passes_on_each_value_and_notices_its_change(site, odd_server):
    names = await install_columns(site, [type for type, _, _ in EXACT])
    values = dict(zip(names, [value for _, value, _ in EXACT], strict=True))
    machine, nulls = Machine(odd_server), dict.fromkeys(names)
    assert await machine.decide(insert(1, **values)) is None
    assert (await machine.decide(update(1, expect=nulls))).fields == tuple(names)
    assert await machine.decide(update(1, expect=values, **nulls)) is None
    assert (await machine.decide(update(1, expect=values))).fields == tuple(names)
    assert await machine.decide(update(1, expect=dict.fromkeys(names, MISSING))) is None


async def test_a_value_that_its_column_rounds_does_not_conflict_with_itself(site, odd_server):
    names = await install_columns(site, [type for type, _, _ in CHANGED])
    sent = dict(zip(names, [value for _, value, _ in CHANGED], strict=True))
    stored = dict(zip(names, [value for _, _, value in CHANGED], strict=True))
    machine = Machine(odd_server)
    outbox = [insert(1, **sent), update(1, expect=sent), update(1, expect=stored)]
    assert await machine.push(*map(machine.write, outbox)) == [None] * 3
    await machine.pull()
    assert_same(machine.items[1], stored)


async def test_a_check_is_neither_cut_short_nor_loose(site):
    await install_columns(site, ["varchar(3)", "box", "jsonb", "int"])
    await site.sql("INSERT INTO items VALUES (1, 'abc', '(2,1),(0,0)', 'null', 1)")
    machine = Machine(site.server)
    assert await machine.decide(update(1, expect={"c2": None})) is None
    for expect in ({"c0": "abcd"}, {"c1": "(1,2),(0,0)"}, {"c2": "null"}, {"c3": "one"}):
        refusal = await machine.decide(update(1, expect=expect))
        assert (refusal.code, refusal.fields) == ("conflict", tuple(expect))


async def test_a_value_that_does_not_fit_its_column_is_invalid(site):
    names = await install_columns(site, list(UNFIT))
    machine = Machine(site.server)
    outbox = [
        machine.write(insert(1, **{name: value}))
        for name, values in zip(names, UNFIT.values(), strict=True)
        for value in values
    ]
    assert codes(await machine.push(*outbox)) == ["invalid"] * len(outbox)


async def test_a_difference_must_fit_its_column_once_it_is_added(site):
    await install_columns(site, ["int2", "float8", "price"])
    await site.sql("INSERT INTO items VALUES (1, -30000, 0.5, NULL)")
    machine = Machine(site.server)
    assert await machine.decide(update(1, add={"c0": 60000, "c1": 1, "c2": Decimal(2)})) is None
    for add in ({"c0": 10000}, {"c0": Decimal("0.5")}, {"c2": 10000}):
        assert await machine.code(update(1, add=add)) == "invalid"
    assert await machine.decide(update(1, c2=5, add={"c2": 1})) is None
    assert await site.sql.rows() == {1: {"id": 1, "c0": 30000, "c1": 1.5, "c2": 6}}


async def test_a_row_of_many_megabytes_travels_both_ways(site):
    await install_columns(site, ["text", "bytea"])
    row = {"id": 1, "c0": "'\\\"" * 10**6, "c1": bytes(range(256)) * 10**4}
    machine = Machine(site.server)
    assert await machine.decide(insert(1, **row)) is None
    await machine.pull()
    assert machine.items == {1: row}


ODD_NAMES = ['a"; DROP TABLE x; --', "it's %s %(a)s $1 {0} $text$ $$ \\\n", "Ünï Code."]
OUR_OWN_WORDS = ["step", "t", "size", "number", "key_0", "new_key", "found", "verdict", "new", "c1"]


@pytest.mark.parametrize("name", [*ODD_NAMES, "t", "wanted", "step", "new"])
async def test_names_are_data(site, name):
    """The name is that of the schema, the table, the store, the key and the scope."""
    fields = [each for each in ODD_NAMES + OUR_OWN_WORDS if each != name]

    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    schema, others = quoted(name), ", ".join(f"{quoted(each)} text" for each in fields)
    await site.install(
        f"""CREATE SCHEMA {schema}; CREATE TYPE {schema}.{quoted(name + "!")} AS ENUM ('x');
        CREATE TABLE {schema}.{schema} (
            {schema} serial PRIMARY KEY, {others}, mood {schema}.{quoted(name + "!")}
        );
        INSERT INTO {schema}.{schema} DEFAULT VALUES; DELETE FROM {schema}.{schema}""",
        Table(name, schema=name, scope=name, columns=[*fields, "mood"], writable=[*fields, "mood"]),
    )
    machine = await loaded(site.server.scoped({name: 1}), **{name: name})
    row = {name: 1, "mood": "x"} | {each: each for each in fields}
    for patch, rows in [
        (Patch(store=name, key=1, kind="insert", checked=True, set=row), {1: row}),
        (Patch(store=name, key=1, kind="put", set=row), {1: row}),
        (Patch(store=name, key=1, kind="delete", checked=True, expect=row), {}),
    ]:
        assert await machine.decide(patch) is None
        assert await machine.reloaded() == set()
        assert machine.rows[name] == (await loaded(site.server, **{name: name})).rows[name] == rows
    await site.server.install([name])
    await site.server.uninstall()

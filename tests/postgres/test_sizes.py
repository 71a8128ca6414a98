"""No push or page costs out of proportion, or holds up the event loop, whatever its values."""

import dataclasses
import itertools
import sys
import threading
from decimal import Decimal
from uuid import UUID

import pytest

from localsync._postgres import batch, loaders, push
from localsync._values import decimals
from localsync.postgres import Table
from localsync.replication import MemoryRemote, Patch
from tests.postgres.support import Machine, insert, loaded, put
from tests.replication.conformance import update

NUMBERS = """
    CREATE TABLE items (
        id int PRIMARY KEY, i int8, f float8, n numeric, ns numeric[], j jsonb, u uuid
    );
    INSERT INTO items (id) VALUES (1)
"""
HUGE = 1 << 500_000
MIB = 2**20


def spy(monkeypatch, module, name):
    """A list that gets the thread of each call."""
    real, threads = getattr(module, name), []

    def call(*args):
        threads.append(threading.current_thread())
        return real(*args)

    monkeypatch.setattr(module, name, call)
    return threads


# Numbers


async def test_an_int_that_no_such_column_holds_is_refused_unconverted(site):
    await site.install(NUMBERS, "items")
    machine = Machine(site.server)
    for patch, code in [
        (update(1, i=2**64), "invalid"),
        (update(1, f=2**1024), "invalid"),
        (update(1, n=-HUGE), "invalid"),
        (update(1, ns=[1, HUGE]), "invalid"),
        (update(1, add={"n": HUGE}), "invalid"),
        (update(1, expect={"n": HUGE}), "conflict"),
    ]:
        refusal = await machine.decide(patch)
        assert refusal.code == code
        assert refusal.message.endswith("is too large for its column")


async def test_the_longest_ints_that_fit_are_stored_exactly(site):
    await site.install(NUMBERS, "items")
    machine = Machine(site.server)
    assert await machine.decide(update(1, ns=[10**131_072 - 1, -(10**5000) - 1])) is None
    await machine.pull()
    assert machine.items[1]["ns"] == [Decimal("9" * 131_072), Decimal(f"-1{'0' * 4999}1")]


async def test_a_sum_leaves_no_long_int_for_the_decimal_module_to_convert(site, monkeypatch):
    sums, operands = decimals.SUMS, []

    class Sums:
        def add(self, a, b):
            operands.extend([type(a), type(b)])
            return sums.add(a, b)

    monkeypatch.setattr(decimals, "SUMS", Sums())
    await site.install(NUMBERS, "items")
    assert await Machine(site.server).code(update(1, n=Decimal(1), add={"n": HUGE})) == "invalid"
    memory = MemoryRemote()
    patches = [insert(1, n=-(10**200_000)), update(1, add={"n": Decimal(1)})]
    assert await Machine(memory).decide(*patches) is None
    assert memory.rows["items"][1]["n"] == Decimal("-1E+200000")
    assert set(operands) == {Decimal}


async def test_long_ints_in_json_do_not_depend_on_pythons_own_conversion(site):
    await site.install(NUMBERS, "items")
    usual = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(640)
    try:
        assert await Machine(site.server).decide(update(1, j={"a": [10**4000]})) is None
    finally:
        sys.set_int_max_str_digits(usual)
    assert (await loaded(site.server)).items[1]["j"] == {"a": [10**4000]}


async def test_short_numbers_cannot_make_a_row_too_long_to_pull(site):
    await site.install(NUMBERS, "items")
    machine = Machine(site.server)
    for fields in [
        {"ns": [Decimal("1E+100000")] * 200},
        {"ns": ["1e100000"] * 200},
        {"j": {"a": [Decimal("1E-16000")] * 1100}},
        {"j": [1e308] * 60_000},
    ]:
        assert await machine.code(update(1, **fields)) == "invalid"
    assert await machine.decide(update(1, ns=["1e100000"], j=["1e99999999", 1e308])) is None


async def test_a_json_column_keeps_short_numbers_short_and_so_takes_them(site):
    await site.install(NUMBERS.replace("jsonb", "json"), "items")
    assert await Machine(site.server).decide(update(1, j=[1e-300] * 60_000)) is None


@pytest.mark.parametrize("kind", ["postgres", "memory"])
async def test_a_sum_that_is_too_large_is_invalid(site, kind):
    await site.install(NUMBERS, "items")
    machine = Machine(site.server if kind == "postgres" else MemoryRemote())
    assert await machine.decide(put(1, f=1.0)) is None
    largest = Decimal("9E+999999999999999999")
    for patch in [
        update(1, f=1.0, add={"f": 10**400}),
        update(1, add={"f": 10**400}),
        update(1, add={"f": Decimal("1E+400")}),
        update(1, n=largest, add={"n": largest}),
        dataclasses.replace(insert(2, f=1.0), add={"f": 10**400}),
    ]:
        assert await machine.code(patch) == "invalid"


async def test_a_signalling_nan_in_a_key_field_is_invalid(site):
    await site.install(NUMBERS, "items")
    for kind in ("insert", "put", "update"):
        patch = Patch(store="items", key=1, kind=kind, set={"id": Decimal("sNaN")})
        assert await Machine(site.server).code(patch) == "invalid"


async def test_a_refusal_stays_small_whatever_it_is_about(site):
    await site.install(NUMBERS, "items")
    for patch in (update(1, u="x" * MIB), update("x" * (16 * MIB - 10))):
        refusal = await Machine(site.server).decide(patch)
        assert refusal.code == "invalid"
        assert len(refusal.message) < 3000


async def test_keys_that_share_a_hash_are_not_compared_with_each_other(site, monkeypatch):
    await site.install("CREATE TABLE items (id uuid PRIMARY KEY)", "items")
    comparisons = spy(monkeypatch, UUID, "__eq__")
    puts = [put(UUID(int=number * (2**61 - 1))) for number in range(200)]
    assert await Machine(site.server).decide(*puts) is None
    assert len(comparisons) < 5 * len(puts)


# Shapes

OPTIONAL = [f"c{number}" for number in range(9)]
SPARSE = f"""
    CREATE TABLE items (id int PRIMARY KEY, {", ".join(f"{c} int DEFAULT -1" for c in OPTIONAL)});
    CREATE TABLE blocks AS SELECT '' AS code WHERE false;
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO blocks VALUES (current_query());
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER INSERT ON items FOR EACH ROW WHEN (NEW.id = 0) EXECUTE FUNCTION note()
"""


async def inserts_in_the_block(site):
    return (await site.sql.value("SELECT code FROM blocks")).count('INSERT INTO "public"."items"')


async def test_the_order_of_fields_makes_no_new_statement(site):
    await site.install(SPARSE, "items")
    orders = enumerate(itertools.permutations(OPTIONAL[:4]))
    patches = [insert(key, **{name: int(name[1]) for name in names}) for key, names in orders]
    assert await Machine(site.server).decide(*patches) is None
    assert await inserts_in_the_block(site) == 1
    assert len(await site.sql.rows(where="(c0, c1, c2, c3) = (0, 1, 2, 3)")) == len(patches)


async def test_rows_with_optional_fields_take_a_bounded_number_of_statements(site):
    await site.install(SPARSE, "items")
    rows = {
        key: {name: key for bit, name in enumerate(OPTIONAL) if key >> bit & 1}
        for key in range(2 ** len(OPTIONAL))
    }
    assert await Machine(site.server).decide(*(put(k, **row) for k, row in rows.items())) is None
    assert await inserts_in_the_block(site) < 150
    defaults = dict.fromkeys(OPTIONAL, -1)
    assert await site.sql.rows() == {key: {"id": key} | defaults | rows[key] for key in rows}


# Pages


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("bool[]", "array_fill(false, ARRAY[20000])"),
        ("int[]", "array_fill(NULL::int, ARRAY[10000])"),
        ("jsonb", "to_jsonb(repeat('a', 100000))"),
        ("json", "to_json(repeat('a', 100000))"),
        ("numeric", "1e100000"),
        ("varbit", "repeat('0', 100000)::varbit"),
    ],
)
async def test_a_page_is_bounded_by_what_is_sent_and_not_by_what_is_stored(site, column, value):
    await site.install(f"CREATE TABLE items (id int PRIMARY KEY, value {column})", "items")
    follower = await loaded(site.server)
    await site.sql(f"INSERT INTO items SELECT generate_series(1, 30), {value}")
    for machine in (follower, Machine(site.server)):
        page = await machine.take_page()
        assert MIB / 2 < len(str(page.rows)) < 1.5 * MIB
        await machine.pull()
        assert len(machine.items) == 30


async def test_rows_far_past_the_end_of_a_page_are_not_measured(site):
    await site.install(
        """CREATE TYPE place AS ENUM ('near', 'far');
        CREATE FUNCTION measure(place) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN
            ASSERT $1 = 'near';
            RETURN '';
        END $$;
        CREATE CAST (place AS text) WITH FUNCTION measure;
        CREATE TABLE items (id int PRIMARY KEY, name text, place place)""",
        "items",
    )
    follower = await loaded(site.server)
    await site.sql("INSERT INTO items SELECT generate_series(1, 20), repeat('a', 100000), 'near'")
    await site.sql("INSERT INTO items VALUES (21, '', 'far')")
    for machine in (follower, Machine(site.server)):
        assert len((await machine.take_page()).rows["items"]) == 11


# The event loop


async def let_pass(mutation):
    return None


@pytest.mark.parametrize("review", [None, let_pass])
async def test_one_large_patch_is_planned_and_serialised_on_a_thread(site, review, monkeypatch):
    await site.install(NUMBERS, Table("items", allow=["update"]))
    machine = Machine(site.server.scoped({}, review=review))
    planning, serialising = spy(monkeypatch, push, "plan"), spy(monkeypatch, batch, "_loop")
    large = [{"j": {"a": [0] * 50_000}}, {"j": "a" * MIB}, {"ns": [10**4000] * 200}]
    for fields in [{"j": [0]}, *large]:
        assert await machine.decide(update(1, **fields)) is None
    for threads in (planning, serialising):
        assert [each is threading.current_thread() for each in threads] == [True] + [False] * 3


async def test_a_large_row_is_decoded_on_a_thread(site, monkeypatch):
    await site.install(NUMBERS, "items")
    threads = spy(monkeypatch, loaders, "parse_decimal")
    await site.sql("UPDATE items SET j = jsonb_build_array(1.50, repeat('a', 2000000))")
    await loaded(site.server)
    assert threads
    assert threading.current_thread() not in threads

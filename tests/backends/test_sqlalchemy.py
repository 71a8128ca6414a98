"""Tables that Alembic made, owned by one ordinary role and replicated by another, as typed rows."""

import dataclasses
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID, uuid4

import msgspec
import psycopg
import pydantic
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy.orm import Session

from localsync.postgres import Postgres, Table
from tests.backends.sqlalchemy_site.models import Base, Bay, Note, Parcel, Scan, State, include_name
from tests.backends.support import grant_as_the_manual_says, refusal_of

FULL = 'Full, in % of "all"'
TABLES = [
    Table("bays", schema="depot", scope="site"),
    Table("parcels", schema="depot", scope="site"),
    Table("scans", schema="depot", scope="site"),
    Table("notes", schema="depot", allow=["insert", "update", "delete"]),
]


REQUIRED = {"id": int, "site": int, "bay": int, "weight": Decimal}
FILLED_IN = {"state": State, "history": list[State], "updated_at": datetime}
FIELDS = [*REQUIRED.items(), *((name, kind | None, None) for name, kind in FILLED_IN.items())]

ParcelDataclass = dataclasses.make_dataclass("ParcelDataclass", FIELDS)
ParcelStruct = msgspec.defstruct("ParcelStruct", FIELDS)
ParcelModel = pydantic.create_model(
    "ParcelModel", **REQUIRED, **{name: (kind | None, None) for name, kind in FILLED_IN.items()}
)


@dataclasses.dataclass
class ScanRow:
    week: int
    id: UUID
    site: int
    code: str


each_schema = pytest.mark.parametrize("schema", [ParcelDataclass, ParcelStruct, ParcelModel])


@pytest.fixture
def schema():
    return ParcelDataclass


@pytest.fixture
def owner(make_role, sql, postgres_database):
    name, url = make_role()
    sql(f"GRANT CREATE ON DATABASE {postgres_database} TO {name}")
    sql(f"GRANT CREATE ON SCHEMA public TO {name}")  # for Alembic's own table
    return url


@pytest.fixture
def backend(owner):
    """A session on the migrated tables. Sites 1 and 2 each have a bay and a parcel of that id."""
    engine = sa.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(owner, prepare_threshold=None)
    )
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("sqlalchemy_site") / "migrations")
        )
        command.upgrade(config, "head")
    with Session(engine) as session:
        for site in (1, 2):
            session.add(Bay(site=site))
            session.flush()
            session.add(Parcel(site=site, bay=site, weight=Decimal("1.50")))
        session.commit()
        yield session
    engine.dispose()


@pytest.fixture
async def open_scanner(backend, owner, make_role, closing, connect, schema):
    async with Postgres(owner) as server:
        await server.install(TABLES)
    role, url = make_role()
    grant_as_the_manual_says(owner, role, "depot", [table.name for table in TABLES])
    server = await closing.enter_async_context(Postgres(url))

    async def open_one(user):
        db = await connect(user)
        stores = {
            "bays": await db.collection("bays"),
            "parcels": await db.collection("parcels", schema=schema),
            "scans": await db.collection("scans", key=("week", "id"), schema=ScanRow),
            "notes": await db.collection("notes"),
        }
        remote = server.scoped({"site": 1}, settings={"app.user": user})
        merge = {"bays": {FULL: "add"}}
        replication = await db.replicate(remote, list(stores.values()), merge=merge)
        await replication.wait_loaded()
        return SimpleNamespace(db=db, replication=replication, **stores)

    return open_one


@pytest.fixture
async def ann(open_scanner):
    return await open_scanner("ann")


def reserve_key(sql, table):
    [(key,)] = sql("SELECT nextval(pg_get_serial_sequence(%s, 'id'))", [f"depot.{table}"])
    return key


@each_schema
async def test_a_new_row_comes_back_with_its_defaults_and_its_domains_rounding(
    ann, backend, sql, schema
):
    key, began = reserve_key(sql, "parcels"), datetime.now(UTC)
    new = schema(id=key, site=1, bay=1, weight=Decimal("0.125"))
    await ann.replication.confirm(ann.parcels.insert(new))

    stored = backend.get(Parcel, key)
    assert began <= stored.updated_at <= datetime.now(UTC)
    assert ann.parcels[key] == schema(
        **{"id": key, "site": 1, "bay": 1, "weight": Decimal("0.13")},
        **{"state": State.waiting, "history": [], "updated_at": stored.updated_at},
    )
    assert set(ann.parcels.keys()) == {1, key}


@each_schema
async def test_enums_travel_and_a_triggers_stamp_is_no_conflict(ann, backend):
    def load(parcel):
        parcel.history.append(parcel.state)
        parcel.state = State.loaded

    def weigh(parcel):
        parcel.weight += 1

    before = ann.parcels[1].updated_at
    writes = [ann.parcels.update(1, load), ann.parcels.update(1, weigh)]
    for write in writes:
        await ann.replication.confirm(write)

    for parcel in (backend.get(Parcel, 1), ann.parcels[1]):
        assert (parcel.state, parcel.history) == (State.loaded, [State.waiting])
        assert parcel.weight == Decimal("2.50")
    assert before < backend.get(Parcel, 1).updated_at == ann.parcels[1].updated_at


@each_schema
async def test_a_put_of_a_whole_row_updates_one_with_an_identity_key(ann, backend):
    parcel = ann.parcels[1]
    parcel.weight = Decimal(9)
    await ann.replication.confirm(ann.parcels.put(parcel))
    assert backend.get(Parcel, 1).weight == 9


@pytest.mark.parametrize("schema", [None])
@pytest.mark.parametrize("edit", [{"weight": Decimal(0)}, {"state": "lost"}, {"bay": 9}], ids=str)
async def test_a_domain_an_enum_and_a_foreign_key_reject(ann, edit):
    before = ann.parcels[1]
    assert (await refusal_of(ann.replication, ann.parcels.update(1, edit))).code == "invalid"
    assert ann.parcels[1] == before


async def test_serial_and_identity_keys_must_have_been_given_out(ann, backend, sql):
    bay, parcel = {"id": 3, "site": 1}, {"id": 3, "site": 1, "bay": 1, "weight": Decimal(1)}
    for collection, row in [(ann.bays, bay), (ann.parcels, parcel)]:
        assert (await refusal_of(ann.replication, collection.insert(row))).code == "invalid"
        assert reserve_key(sql, collection.name) == 3
        await ann.replication.confirm(collection.insert(row))
    backend.add_all([Bay(site=1), Parcel(site=1, bay=1, weight=1)])
    backend.commit()
    await ann.replication.sync()
    assert set(ann.bays.keys()) == set(ann.parcels.keys()) == {1, 3, 4}


@pytest.mark.parametrize("child_too", [False, True])
async def test_a_cascade_removes_the_children_here(ann, backend, child_too):
    def close_the_bay():
        ann.bays.delete(1)
        if child_too:
            ann.parcels.delete(1)

    await ann.replication.confirm(ann.db.transaction(close_the_bay))
    assert len(ann.parcels) == 0
    assert backend.scalars(sa.select(Parcel.id)).all() == [2]


async def test_columns_with_awkward_names(ann, backend):
    def fill(bay):
        bay[FULL] += 30
        bay["order"] = 2

    await ann.replication.confirm(ann.bays.update(1, fill))
    assert (backend.get(Bay, 1).full, backend.get(Bay, 1).order) == (30, 2)
    assert ann.bays[1] == {"id": 1, "site": 1, "order": 2, FULL: 30}


async def test_partitions_are_one_store(ann, backend, sql):
    mine, direct, moved = uuid4(), uuid4(), uuid4()
    await ann.replication.confirm(ann.scans.insert(ScanRow(30, mine, 1, "mine")))
    sql("INSERT INTO depot.early_scans VALUES (2, %s, 1, 'direct')", [direct])
    backend.add(Scan(week=3, id=moved, site=1, code="moved"))
    backend.commit()
    await ann.replication.sync()
    assert set(ann.scans.keys()) == {(30, mine), (2, direct), (3, moved)}

    backend.get(Scan, (3, moved)).week = 40
    backend.commit()
    await ann.replication.sync()
    assert set(ann.scans.keys()) == {(30, mine), (2, direct), (40, moved)}
    assert set(sql("SELECT code FROM depot.late_scans")) == {("mine",), ("moved",)}

    nowhere = ann.scans.insert(ScanRow(60, uuid4(), 1, "in no partition"))
    assert (await refusal_of(ann.replication, nowhere)).code == "invalid"


async def test_row_level_security_decides_what_each_user_reads_and_writes(
    ann, open_scanner, backend
):
    bob = await open_scanner("bob")
    private, shared = uuid4(), uuid4()
    notes = [{"id": private, "text": "a"}, {"id": shared, "text": "b", "shared": True}]
    await ann.replication.confirm(ann.notes.put_many(notes))
    await bob.replication.sync()
    assert dict(bob.notes.items()) == {shared: notes[1] | {"author": "ann"}}

    forged = {"id": uuid4(), "author": "ann", "text": "c"}
    assert (await refusal_of(bob.replication, bob.notes.insert(forged))).code == "forbidden"
    for write in (
        lambda: bob.notes.update(shared, {"text": "d"}),
        lambda: bob.notes.delete(shared),
    ):
        assert (await refusal_of(bob.replication, write())).code in ("forbidden", "gone")
    assert sorted(backend.scalars(sa.select(Note.text))) == ["a", "b"]

    await ann.replication.confirm(ann.notes.update(shared, {"shared": False}))
    await bob.replication.sync()
    assert len(bob.notes) == 0


@pytest.mark.filterwarnings("ignore:Did not recognize type 'xid8'")
async def test_alembic_must_be_told_to_leave_our_schema_alone(ann, backend):
    def schemas_with_tables_to_drop(**options):
        options["include_schemas"] = True
        context = MigrationContext.configure(backend.connection(), opts=options)
        changes = compare_metadata(context, Base.metadata)
        return {change[1].schema for change in changes if change[0] == "remove_table"}

    assert "localsync" in schemas_with_tables_to_drop()
    assert "localsync" not in schemas_with_tables_to_drop(include_name=include_name)

"""A file of format 2 opens whole: its rules still bind, and its unsent writes are still sent."""

import shutil

import pytest

import localsync
from localsync import blocking
from tests.format import sample_2 as sample
from tests.format.test_format import query


@pytest.fixture
def copy(folder):
    folder.mkdir()
    return shutil.copyfile(sample.PATH, folder / "old.sqlite3")


async def test_its_rules_bind_a_program_that_does_not_name_them(copy):
    assert len(query(copy, "SELECT * FROM sessions")) == 3
    async with localsync.connect("old", create=False) as db:
        assert db.version == 3
        users, sessions = await db.collection("users"), await db.collection("sessions")
        assert list(users.values()) == sample.USERS
        assert sorted(sessions) == ["endless", "far"]
        for clash in ({"email": "ann@example.com"}, {"shop": 7, "desk": 2}):
            with pytest.raises(localsync.UniqueError):
                await users.insert({"id": 3, **clash})
        await users.insert({"id": 3, "email": "cy@example.com", "shop": 8, "desk": 2})
    assert query(copy, "PRAGMA integrity_check") == [("ok",)]


def test_a_blocking_program_that_names_the_same_rules_opens_it(copy):
    with blocking.connect("old", create=False) as db:
        users = db.collection("users", unique=["email", ("shop", "desk")])
        assert sorted(db.collection("sessions", expires="until")) == ["endless", "far"]
        with pytest.raises(localsync.UniqueError):
            users.update(2, {"desk": 1})
        assert list(users.values()) == sample.USERS


async def test_its_unsent_writes_show_and_then_reach_the_server(copy):
    server = sample.server()
    server.put("products", {"id": 1, "name": "tea", "stock": 4})  # another till has sold one
    server.offline = True
    async with localsync.connect("old", create=False) as db:
        products, sales = await db.collection("products"), await db.collection("sales")
        assert {key: row["stock"] for key, row in products.items()} == {1: 3, 2: 0}
        assert list(sales.values()) == [sample.SALE]
        with pytest.raises(ValueError, match="identity"):
            await db.replicate(server, [products, sales], identity="bo")

        async with db.replicate(server, [products, sales], identity="ann") as replication:
            sale, removal = await replication.unsent()
            assert (sale.meta, sale.version) == ({"cashier": "ann"}, 3)
            assert [(patch.kind, patch.key) for patch in removal.patches] == [("delete", 3)]
            server.offline = False
            await replication.sync()
            assert (replication.status.unsent, replication.status.rejected) == (0, 1)
        assert {key: row["stock"] for key, row in server.rows["products"].items()} == {1: 2, 2: 0}
        assert server.rows["sales"] == {"a1": sample.SALE}
        assert dict(products) == server.rows["products"]


async def test_its_rejection_can_be_read_and_retried(copy):
    server = sample.server()
    async with localsync.connect("old", create=False) as db:
        stores = [await db.collection("products"), await db.collection("sales")]
        async with db.replicate(server, stores, identity="ann") as replication:
            [rejection] = await replication.rejections()
            assert rejection.refusal.code == "conflict"
            assert rejection.rows == {"products": {2: {"id": 2, "name": "mine", "stock": 0}}}
            await replication.confirm(replication.retry(rejection, force=True))
    assert server.rows["products"][2]["name"] == "mine"


async def test_a_new_file_is_written_as_the_existing_one_was(copy, folder):
    new = await sample.make(folder)
    assert query(copy, "SELECT value FROM _localsync_meta WHERE name = 'format'") == [(2,)]
    for statement in (
        "SELECT * FROM pragma_application_id, pragma_user_version, pragma_journal_mode",
        "SELECT name, sql FROM sqlite_master ORDER BY name",
        "SELECT * FROM _localsync_stores ORDER BY name",
        *(f"SELECT * FROM {store} ORDER BY key" for store in ("users", "products", "sales")),
    ):
        assert query(new, statement) == query(copy, statement)

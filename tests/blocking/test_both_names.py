"""Opening, upgrading, describing, copying and deleting. Every test runs on both clients."""

import pytest

from localsync import DatabaseNotFoundError, LockTimeoutError, StorageError, VersionError
from tests.blocking.support import increment, outcome
from tests.connections.support import foreign_handle, stored_keys


def contents(client, name="app"):
    with client.connect(name, create=False) as db:
        return db.version, {store: db.collection(store).export() for store in db.info().stores}


@pytest.fixture
def path(either):
    """Of a closed database, in version 1."""
    with either.connect("app", version=1, durability="normal") as db:
        db.collection("todos").put({"id": 1, "n": 0})
        db.collection("junk").put({"id": 1})
    return db.path


AS_MADE = (1, {"junk": [{"id": 1}], "todos": [{"id": 1, "n": 0}]})


def test_bad_arguments_are_refused_before_any_file_is_made(either, folder):
    assert type(outcome(either.connect, "a/b")) is ValueError
    assert type(outcome(either.connect, "app", version="1")) is TypeError
    assert type(outcome(either.connect, "app", on_upgrade=print)) is ValueError
    assert type(outcome(either.connect, "app", durability="some")) is ValueError
    assert type(outcome(either.connect, "app", timeout=-1)) is ValueError
    assert type(outcome(either.connect, "app", create=False)) is DatabaseNotFoundError
    assert either.list_databases() == []
    assert not (folder / "app.sqlite3").exists()


def test_an_upgrade_runs_once_and_an_older_version_is_then_refused(either, path):
    seen = []

    def migrate(upgrade):
        seen.append((upgrade.old_version, upgrade.new_version, upgrade.stores()))
        upgrade.transform("todos", increment)
        upgrade.rename_store("todos", "tasks")
        upgrade.put_many("codes", ({"code": row["n"]} for row in upgrade.rows("tasks")), key="code")
        upgrade.drop_store("junk")

    for _ in range(2):
        either.connect("app", version=3, on_upgrade=migrate).close()
    assert seen == [(1, 3, ["junk", "todos"])]
    assert contents(either) == (3, {"codes": [{"code": 1}], "tasks": [{"id": 1, "n": 1}]})
    with pytest.raises(VersionError):
        either.connect("app", version=2)


@pytest.mark.parametrize("where", ["on_upgrade", "an edit", "the rows"])
def test_the_programs_own_error_in_an_upgrade_leaves_the_old_version(either, path, where):
    error = FileNotFoundError("the program's own")

    def fail(row):
        raise error

    def migrate(upgrade):
        upgrade.drop_store("junk")
        if where == "an edit":
            upgrade.transform("todos", fail)
        elif where == "the rows":
            upgrade.put_many("todos", map(fail, [1]))
        else:
            raise error

    assert outcome(either.connect, "app", version=2, on_upgrade=migrate) is error
    assert contents(either) == AS_MADE


def test_an_upgrade_cannot_be_used_once_it_has_ended(either, path):
    kept = []
    either.connect("app", version=2, on_upgrade=kept.append).close()
    with pytest.raises(RuntimeError):
        kept[0].drop_store("todos")
    assert stored_keys(path) == [1]


def test_a_database_is_described_and_listed(either, path, folder):
    with either.connect("app") as db:
        info = db.info()
        assert (db.name, db.path, db.version) == ("app", folder / "app.sqlite3", 1)
    assert (info.name, info.path, info.version) == ("app", path, 1)
    assert (info.stores, info.size > 0) == ({"junk": 1, "todos": 1}, True)
    either.connect("another").close()
    listed = [(each.name, each.version, each.stores) for each in either.list_databases()]
    assert listed == [("another", 0, {}), ("app", 1, info.stores)]


def test_a_backup_restores_under_any_name(either, path, tmp_path):
    with either.connect("app") as db:
        db.backup(tmp_path / "backup")
        db.collection("todos").clear()
        assert type(outcome(db.backup, tmp_path / "no" / "folder")) is StorageError
    for name in ("app", "copy"):
        assert either.restore_database(name, tmp_path / "backup") is None
        assert contents(either, name) == AS_MADE


def test_a_file_that_is_no_database_is_refused_and_can_be_deleted(either, path, folder):
    (junk := folder / "junk.sqlite3").write_bytes(b"no database" * 100)
    assert isinstance(outcome(either.connect, "junk"), StorageError)
    assert isinstance(outcome(either.restore_database, "app", junk), StorageError)
    assert contents(either) == AS_MADE
    assert [either.delete_database(name) for name in ("junk", "app", "app")] == [True, True, False]
    assert either.list_databases() == []


def test_a_plain_connection_blocks_a_delete_until_it_closes(either, path):
    plain = foreign_handle(path)
    try:
        with pytest.raises(LockTimeoutError):
            either.delete_database("app", timeout=0.05)
    finally:
        plain.close()
    assert contents(either) == AS_MADE

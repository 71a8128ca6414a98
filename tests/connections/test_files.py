"""Files that are not quite what was expected."""

import os

import pytest

import localsync
from tests.connections.support import contents, raw, resources, seed, stored_keys


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("options", [{}, {"version": 7}, {"create": False}])
@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_another_programs_sqlite_file_is_refused_untouched(folder, journal, options):
    folder.mkdir()
    raw(folder / "app.sqlite3", f"PRAGMA journal_mode = {journal}")
    raw(folder / "app.sqlite3", "CREATE TABLE todos (key, value)")
    before = files_in(folder), resources(folder)
    with pytest.raises(localsync.StorageError, match="another program's"):
        await localsync.connect("app", **options)
    assert (files_in(folder), resources(folder)) == before


@pytest.mark.parametrize("options", [{}, {"version": 7}])
async def test_a_file_from_a_newer_localsync_is_refused_untouched(folder, options):
    raw(await seed(), "PRAGMA user_version = 99")
    before = files_in(folder), resources(folder)
    with pytest.raises(localsync.VersionError, match="newer localsync"):
        await localsync.connect("app", **options)
    assert (files_in(folder), resources(folder)) == before


async def test_a_sqlite_file_with_no_tables_is_no_database(folder):
    folder.mkdir()
    raw(folder / "app.sqlite3", "PRAGMA journal_mode = wal")
    assert await localsync.list_databases() == []
    with pytest.raises(localsync.DatabaseNotFoundError):
        await localsync.connect("app", create=False)
    assert stored_keys(await seed()) == [1]


async def test_a_file_where_the_folder_should_be_is_a_storage_error(folder):
    folder.write_text("mine")
    for request in (localsync.connect("app"), localsync.list_databases()):
        with pytest.raises(localsync.StorageError) as caught:
            await request
        assert isinstance(caught.value.__cause__, OSError)
    assert folder.read_text() == "mine"


async def test_a_folder_where_the_file_should_be_is_a_storage_error(folder):
    (folder / "app.sqlite3" / "mine").mkdir(parents=True)
    for request in (localsync.connect("app"), localsync.delete_database("app")):
        with pytest.raises(localsync.StorageError):
            await request
    assert (folder / "app.sqlite3" / "mine").exists()


async def test_a_database_file_may_be_a_link(folder, tmp_path):
    real = await seed(directory=tmp_path / "elsewhere")
    folder.mkdir()
    os.symlink(real, folder / "app.sqlite3")
    await seed([{"id": 2}])
    assert stored_keys(real) == [1, 2]
    assert await localsync.delete_database("app") is True
    assert files_in(real.parent) == {"app.sqlite3": b""}


async def test_two_spellings_of_a_folder_share_one_queue(db, folder, tmp_path):
    os.symlink(folder, tmp_path / "alias")
    async with localsync.connect("app", directory=tmp_path / "alias", version=1):
        assert db.close_reason == "upgrade"
    assert await contents() == (1, {})

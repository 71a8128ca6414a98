"""A database that is reached through a symbolic link is the same database."""

import asyncio
import os

import pytest

import localsync
from localsync._backends.sqlite import follower
from tests.connections.support import contents, seed, stored_keys
from tests.gates import answered


@pytest.fixture
def elsewhere(tmp_path, folder):
    """A folder in which "alias" leads to the database "app", by two links."""
    folder.mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "between").symlink_to(folder / "app.sqlite3")
    (tmp_path / "elsewhere" / "alias.sqlite3").symlink_to("../between")
    return tmp_path / "elsewhere"


async def test_both_names_ring_each_other_and_share_one_queue(elsewhere, monkeypatch):
    monkeypatch.setattr(follower, "_LOOK_EVERY", 3600)
    async with localsync.connect("alias", directory=elsewhere) as linked:
        assert (linked.name, linked.path) == ("alias", elsewhere / "alias.sqlite3")
        todos = await linked.collection("todos")
        await seed()
        assert await answered(todos.query().wait()) == [{"id": 1}]
        async with localsync.connect("app", version=1) as real:
            assert linked.close_reason == "upgrade"
            assert await localsync.delete_database("alias", directory=elsewhere) is True
            assert real.close_reason == "delete"
    assert os.listdir(elsewhere) == ["alias.sqlite3"]


async def test_one_loops_requests_keep_their_order_across_names(elsewhere):
    for _ in range(10):
        first, deleted, second = await asyncio.gather(
            localsync.connect("alias", directory=elsewhere),
            localsync.delete_database("app"),
            localsync.connect("alias", directory=elsewhere),
        )
        outcome = first.close_reason, deleted, second.close_reason
        await asyncio.gather(first.close(), second.close())
        assert outcome == ("delete", True, None)


async def test_an_upgrade_that_opens_itself_by_a_link_is_no_deadlock(elsewhere):
    async def migrate(upgrade):
        await localsync.connect("alias", directory=elsewhere)

    with pytest.raises(RuntimeError, match="would wait"):
        await localsync.connect("app", version=1, on_upgrade=migrate)


@pytest.mark.parametrize("is_damaged", [False, True])
async def test_a_restore_by_a_link_keeps_the_link(elsewhere, folder, tmp_path, is_damaged):
    backup = await seed([{"id": 7}], directory=tmp_path / "shelf")
    path = await seed()
    if is_damaged:
        path.write_bytes(b"damaged" * 999)
    await localsync.restore_database("alias", backup, directory=elsewhere)
    assert (elsewhere / "alias.sqlite3").is_symlink() and stored_keys(path) == [7]


async def test_a_file_of_any_name_shares_no_queue_with_a_database(folder):
    folder.mkdir()
    for link in ("one", "two"):
        (folder / f"{link}.sqlite3").symlink_to("app")
    async with localsync.connect("one") as one, localsync.connect("app") as app:
        await seed(name="two", version=1)
        assert (one.close_reason, app.close_reason) == ("upgrade", None)
    assert await contents("one") == (1, {"todos": [{"id": 1}]})


async def test_a_link_into_a_missing_folder_makes_none(folder, tmp_path):
    folder.mkdir()
    (folder / "app.sqlite3").symlink_to(tmp_path / "unmounted" / "app.sqlite3")
    with pytest.raises(localsync.StorageError):
        await localsync.connect("app")
    assert not (tmp_path / "unmounted").exists()

import asyncio
import datetime
from contextlib import closing

import pytest

import localsync
from localsync import MISSING
from tests.connections.support import contents, foreign_handle, foreign_writer, raw, seed

OLD = [{"id": 1, "n": 1}, {"id": 2, "n": 2}]


async def upgraded(on_upgrade, rows=OLD):
    """The stores after an upgrade from version 1, which has `rows` in "todos"."""
    await seed(rows, version=1)
    version, stores = await contents(version=2, on_upgrade=on_upgrade)
    assert version == 2
    return stores


async def test_on_upgrade_runs_only_for_a_higher_version():
    runs = []

    async def record(upgrade):
        runs.append((upgrade.old_version, upgrade.new_version))

    await seed()
    for version in (0, 1, 1, 2**63 - 1):
        assert (await contents(version=version, on_upgrade=record))[0] == version
    await seed(name="new", version=3, on_upgrade=record)
    assert runs == [(0, 1), (1, 2**63 - 1), (0, 3)]


async def test_no_version_opens_what_is_there_and_a_lower_one_is_refused():
    async with localsync.connect("app", version=3) as db:
        with pytest.raises(localsync.VersionError, match=r"version 3.*version 2"):
            await localsync.connect("app", version=2)
        assert await contents() == await contents(version=3) == (3, {})
        await db.refresh()
        assert db.close_reason is None


async def test_stores_and_rows_are_sorted_and_see_earlier_steps():
    day = datetime.date(2020, 1, 2)

    async def migrate(upgrade):
        await upgrade.put_many("b", [{"id": "x"}, {"id": 10, "on": day}, {"id": 9}])
        await upgrade.put_many("a", [])
        assert await upgrade.stores() == ["a", "b", "todos"]
        assert await upgrade.rows("b") == [{"id": 9}, {"id": 10, "on": day}, {"id": "x"}]
        assert await upgrade.rows("absent") == []

    assert list(await upgraded(migrate)) == ["a", "b", "todos"]


async def test_put_many_overwrites_and_a_store_remembers_its_key():
    async def migrate(upgrade):
        await upgrade.put_many("todos", [{"id": 2}, {"id": 3, "n": 0}, {"id": 3}])
        await upgrade.put_many("pairs", [{"a": 1, "b": "x"}], key=("a", "b"))
        await upgrade.put_many("pairs", [{"a": 1, "b": "y"}])
        with pytest.raises(ValueError, match="has the key"):
            await upgrade.put_many("pairs", [{"a": 2}], key="a")

    assert (await upgraded(migrate))["todos"] == [OLD[0], {"id": 2}, {"id": 3}]
    async with localsync.connect("app") as db:
        assert set(await db.collection("pairs")) == {(1, "x"), (1, "y")}


async def test_transform_edits_every_row_once():
    async def migrate(upgrade):
        await upgrade.transform("todos", lambda row: row.update(n=row["n"] + 1))
        await upgrade.transform("todos", {"old": MISSING, "new": True})
        await upgrade.transform("absent", {"new": True})

    stores = await upgraded(migrate, [{"id": key, "n": key, "old": 0} for key in range(2100)])
    assert stores == {"todos": [{"id": key, "n": key + 1, "new": True} for key in range(2100)]}


async def test_steps_started_together_lose_nothing():
    async def migrate(upgrade):
        await asyncio.gather(*(upgrade.transform("todos", {name: 0}) for name in "abc"))

    assert await upgraded(migrate) == {"todos": [row | dict.fromkeys("abc", 0) for row in OLD]}


async def test_a_step_that_fails_late_and_is_caught_leaves_nothing():
    rows = [{"id": key, "n": 1100 - key} for key in range(1200)]

    async def migrate(upgrade):
        await upgrade.put_many("before", [{"id": 1}])
        with pytest.raises(ZeroDivisionError):
            await upgrade.transform("todos", lambda row: row.update(n=1 / row["n"]))
        with pytest.raises(localsync.InvalidRowError):
            await upgrade.put_many("new", [*rows, {"id": None}])
        await upgrade.put_many("after", [{"id": 1}])

    stores = await upgraded(migrate, rows)
    assert stores == {"before": [{"id": 1}], "after": [{"id": 1}], "todos": rows}


async def test_a_renamed_store_keeps_its_rows_and_is_still_followed():
    async def migrate(upgrade):
        await upgrade.rename_store("todos", "tasks")
        await upgrade.rename_store("tasks", "Tasks")
        await upgrade.put_many("todos", [{"slug": "a"}], key="slug")

    assert await upgraded(migrate) == {"Tasks": OLD, "todos": [{"slug": "a"}]}
    async with localsync.connect("app") as db:
        tasks = await db.collection("Tasks")
        raw(db.path, "DELETE FROM Tasks WHERE key = 1")
        await db.refresh()
        assert list(tasks) == [2]


async def test_a_dropped_store_can_come_back_with_another_key():
    async def migrate(upgrade):
        rows = await upgrade.rows("todos")
        await upgrade.drop_store("todos")
        await upgrade.drop_store("todos")
        assert await upgrade.stores() == []
        await upgrade.put_many("todos", rows, key=("n", "id"))

    await upgraded(migrate)
    async with localsync.connect("app") as db:
        assert set(await db.collection("todos")) == {(1, 1), (2, 2)}


async def test_misuse_of_a_step_is_refused_and_changes_nothing():
    async def migrate(upgrade):
        await upgrade.put_many("other", [])
        for error, step, *args in [
            (ValueError, upgrade.rename_store, "absent", "new"),
            (ValueError, upgrade.rename_store, "todos", "other"),
            (ValueError, upgrade.rename_store, "todos", "OTHER"),
            (ValueError, upgrade.rename_store, "todos", "_mine"),
            (ValueError, upgrade.drop_store, "_localsync_log"),
            (ValueError, upgrade.put_many, "TODOS", []),
            (TypeError, upgrade.rows, 1),
            (TypeError, upgrade.put_many, "todos", {"id": 1}),
            (TypeError, upgrade.transform, "todos", asyncio.sleep),
            (TypeError, upgrade.transform, "todos", lambda row: {**row, "n": 0}),
            (localsync.InvalidRowError, upgrade.transform, "todos", {"id": 7}),
        ]:
            with pytest.raises(error):
                await step(*args)

    assert await upgraded(migrate) == {"other": [], "todos": OLD}


async def test_an_upgrade_cannot_be_used_once_it_is_over():
    kept = []

    async def migrate(upgrade):
        kept.append(upgrade)

    await upgraded(migrate)
    with pytest.raises(RuntimeError, match="over"):
        await kept[0].drop_store("todos")


async def test_a_step_left_running_is_stored_whole_with_the_version():
    tasks = []

    async def migrate(upgrade):
        tasks.append(asyncio.create_task(upgrade.transform("todos", {"n": 0})))
        await asyncio.sleep(0)

    assert await upgraded(migrate) == {"todos": [{"id": 1, "n": 0}, {"id": 2, "n": 0}]}
    await tasks[0]


@pytest.mark.parametrize("error", [ZeroDivisionError, asyncio.CancelledError])
async def test_an_upgrade_that_raises_leaves_the_old_version_whole(error):
    async def migrate(upgrade):
        await upgrade.transform("todos", {"n": 0})
        await upgrade.rename_store("todos", "tasks")
        await upgrade.put_many("new", OLD)
        raise error

    with pytest.raises(error):
        await upgraded(migrate)
    assert await contents() == (1, {"todos": OLD})


async def test_a_failed_first_migration_leaves_no_database():
    async def migrate(upgrade):
        await upgrade.put_many("todos", OLD)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await localsync.connect("app", version=1, on_upgrade=migrate)
    assert await localsync.list_databases() == []
    assert await localsync.delete_database("app") is False


async def test_a_plain_function_as_on_upgrade_is_refused():
    with pytest.raises(TypeError, match="async def"):
        await upgraded(lambda upgrade: None)
    assert await contents() == (1, {"todos": OLD})


@pytest.mark.parametrize("request_", [localsync.connect, localsync.delete_database])
async def test_on_upgrade_cannot_wait_for_its_own_name(request_):
    async def migrate(upgrade):
        with pytest.raises(RuntimeError, match="on_upgrade"):
            await request_("app", timeout=5)
        await seed(name="other")

    assert await upgraded(migrate) == {"todos": OLD}


async def test_a_plain_reader_does_not_block_an_upgrade_and_sees_none_of_it_early():
    path, count = await seed(OLD), "SELECT count(*) FROM todos"

    async def migrate(upgrade):
        await upgrade.put_many("todos", [{"id": 3}])
        assert await asyncio.to_thread(raw, path, count) == [(2,)]

    with closing(foreign_handle(path)) as reader:
        await contents(version=1, on_upgrade=migrate)
        assert reader.execute(count).fetchall() == [(3,)]


async def test_a_plain_writer_blocks_an_upgrade():
    with foreign_writer(await seed(OLD)), pytest.raises(TimeoutError, match="outside localsync"):
        await localsync.connect("app", version=1, timeout=0.02)
    assert await contents() == (0, {"todos": OLD})

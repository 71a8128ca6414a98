import asyncio

import localsync
from e2e.connections.support import OPEN, SUPPORT
from tests.connections.support import contents, lock_files, raw, seed

OLD = [{"id": 1, "n": 1}, {"id": 2, "n": 2}]


async def test_eight_processes_open_a_new_name_at_once(tabs, folder):
    eight = await tabs.start_many(8, SUPPORT)
    for name in "abcde":
        source = "await seed([{'id': os.getpid()}], name)"
        await asyncio.gather(*(tab.run(source, name=name) for tab in eight))
        rows = [{"id": pid} for pid in sorted(tab.pid for tab in eight)]
        assert await contents(name) == (0, {"todos": rows})
        assert raw(folder / f"{name}.sqlite3", "PRAGMA integrity_check") == [("ok",)]
        assert lock_files(folder, name=name) == []


async def test_three_processes_that_race_to_upgrade_run_it_once(tabs):
    await seed(OLD, version=1)
    three = await tabs.start_many(3, SUPPORT)
    source = """
        async def migrate(upgrade):
            note((upgrade.old_version, upgrade.new_version))
            await upgrade.transform("todos", lambda row: row.update(n=row["n"] * 10))

        db = await localsync.connect("app", version=2, on_upgrade=migrate)
        db.version, await db.collection("todos").export()
    """
    results = await asyncio.gather(*(tab.run(source) for tab in three))
    assert results == [(2, [{"id": 1, "n": 10}, {"id": 2, "n": 20}])] * 3
    assert [run for tab in three for run in tab.seen] == [(1, 2)]
    for tab in three:
        assert await tab.run("await db.refresh() or db.close_reason") is None


async def test_an_upgrade_that_is_killed_leaves_the_old_version_whole(tabs, folder):
    await seed(OLD, version=1)
    tab = await tabs.start()
    tab.run("""
        async def migrate(upgrade):
            await upgrade.transform("todos", {"n": 0})
            await upgrade.rename_store("todos", "tasks")
            await upgrade.put_many("big", ({"id": n, "text": "x" * 10**6} for n in range(4)))
            note("half way")
            await asyncio.Event().wait()

        await localsync.connect("app", version=2, on_upgrade=migrate)
    """)
    await tab.until(bool)
    assert (folder / "app.sqlite3-wal").stat().st_size > 10**6, "it should have reached the disk"
    await tab.kill()
    assert await contents() == (1, {"todos": OLD})
    assert lock_files(folder) == []


async def test_a_process_at_the_old_version_cannot_write_afterwards(tabs):
    await seed(OLD, version=1)
    old = await tabs.start(OPEN)
    async with localsync.connect("app", version=2):
        outcome = await old.run("""
            errors = []
            reopen = lambda: localsync.connect("app", version=1)
            for attempt in (lambda: todos.put({"id": 3}), reopen):
                try:
                    await attempt()
                except localsync.LocalSyncError as error:
                    errors.append(type(error).__name__)
            errors, db.close_reason, todos.status, sorted(todos)
        """)
    assert outcome == (["ConnectionClosedError", "VersionError"], "upgrade", "error", [1, 2])
    assert await contents() == (2, {"todos": OLD})

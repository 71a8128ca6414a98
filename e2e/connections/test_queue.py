"""Opens, upgrades and deletes of one name, from several processes."""

import asyncio
import os
from contextlib import closing

import pytest

import localsync
from e2e.connections.support import HOLD_A_WRITE, OPEN, SUPPORT, is_stopped
from localsync._names import name_lock
from tests.connections.support import (
    contents,
    eventually,
    foreign_handle,
    lock_files,
    seed,
    stored_keys,
    until_queued,
)

DELETE = "await localsync.delete_database('app')"


async def holder(tabs):
    """A tab whose admitted write keeps its connection open until `commits.release()`."""
    return await tabs.start(OPEN + HOLD_A_WRITE)


async def in_order(folder, requests):
    """Start each request once the one before it is in the queue."""
    answers = []
    for tab, source in requests:
        answers.append(tab.run(source))
        await until_queued(folder, len(answers))
    return answers


async def test_delete_open_delete_removes_the_new_database_too(tabs, folder):
    held, (first, opener, second) = await asyncio.gather(holder(tabs), tabs.start_many(3))
    reopen = "db = await localsync.connect('app'); await db.wait_closed()"
    answers = await in_order(folder, [(first, DELETE), (opener, reopen), (second, DELETE)])
    assert stored_keys(folder / "app.sqlite3") == []
    assert not any(answer.done() for answer in answers)
    assert await held.run("commits.release(); await write") == {"id": "held"}
    assert await asyncio.gather(*answers) == [True, "delete", True]
    assert await localsync.list_databases() == []


async def test_upgrades_and_deletes_behind_one_holder_finish_in_order(tabs, folder):
    await seed(version=1)
    held, (one, two) = await asyncio.gather(holder(tabs), tabs.start_many(2, SUPPORT))
    upgrade = """
        async def migrate(upgrade):
            stores = await upgrade.stores()
            note((upgrade.old_version, upgrade.new_version, stores, await upgrade.rows("todos")))

        await (await localsync.connect("app", version={}, on_upgrade=migrate)).wait_closed()
    """
    requests = [(one, upgrade.format(2)), (two, DELETE), (one, upgrade.format(3)), (two, DELETE)]
    answers = await in_order(folder, requests)
    assert await held.run("commits.release(); await db.wait_closed()") == "upgrade"
    assert await asyncio.gather(*answers) == ["delete", True, "delete", True]
    assert one.seen == [(1, 2, ["todos"], [{"id": 1}, {"id": "held"}]), (0, 3, [], [])]
    assert await localsync.list_databases() == []


@pytest.mark.parametrize("first", ["write", "handle"])
async def test_a_delete_waits_for_both_a_write_and_a_plain_handle(tabs, folder, monkeypatch, first):
    held, path = await holder(tabs), folder / "app.sqlite3"
    handle, blocked = foreign_handle(path), []
    attempt = name_lock._attempt
    monkeypatch.setattr(
        name_lock, "_attempt", lambda step: blocked.append(attempt(step)) or blocked[-1]
    )
    delete = asyncio.create_task(localsync.delete_database("app"))

    async def still_blocked_by(pids, foreign):
        seen, blockers = len(blocked), localsync.Blockers(pids, foreign)
        await eventually(lambda: blocked[seen:].count(blockers) > 1 or delete.done())
        assert not delete.done()

    await still_blocked_by((held.pid,), False)
    if first == "handle":
        handle.close()
        await still_blocked_by((held.pid,), False)
    assert await held.run("commits.release(); await write") == {"id": "held"}
    if first == "write":
        await still_blocked_by((), True)
        handle.execute("PRAGMA busy_timeout = 30000")
        assert handle.execute("SELECT key FROM todos").fetchall() == [("held",)]
        handle.close()
    assert await delete is True
    assert path.stat().st_size == 0


async def test_a_request_blocked_for_a_second_says_once_by_whom(tabs):
    tab = await tabs.start(OPEN + "handle = foreign_handle(db.path)")
    heard = []

    def on_blocked(blockers):
        heard.append(blockers)
        tab.resume()

    tab.stop()
    await eventually(lambda: is_stopped(tab))
    delete = asyncio.create_task(localsync.delete_database("app", on_blocked=on_blocked))
    assert await tab.run("await db.wait_closed()") == "delete"
    await tab.run("handle.close()")
    assert await delete is True
    assert heard == [localsync.Blockers(pids=(tab.pid,), foreign=False)]


async def test_a_plain_handle_in_another_process_blocks_until_that_dies(tabs, monkeypatch):
    monkeypatch.setattr(name_lock, "_REPORT_AFTER", 0.01)
    tab = await tabs.start(SUPPORT + "handle = foreign_handle(path)", path=await seed())
    heard = []

    async def on_blocked(blockers):
        heard.append(blockers)
        await tab.kill()

    assert await localsync.delete_database("app", on_blocked=on_blocked) is True
    assert heard == [localsync.Blockers(pids=(), foreign=True)]


async def test_a_deletes_caller_that_resumes_late_leaves_the_new_database_alone(tabs):
    await seed()
    tab = await tabs.start(SUPPORT)
    delete = tab.run("""
        from localsync._names.queue import Ticket

        drop = Ticket.drop

        def drop_and_stop(ticket):
            drop(ticket)
            os.kill(os.getpid(), signal.SIGSTOP)

        Ticket.drop = drop_and_stop
        await localsync.delete_database("app")
    """)
    await eventually(lambda: is_stopped(tab))
    async with localsync.connect("app") as db:
        await db.collection("todos").insert({"id": 2})
        assert not delete.done()
        tab.resume()
        assert await delete is True
        await db.collection("todos").insert({"id": 3})
    assert await contents() == (0, {"todos": [{"id": 2}, {"id": 3}]})


@pytest.mark.parametrize("ending", ["killed", "cancelled", "timed out"])
async def test_requests_that_leave_the_queue_never_take_effect(tabs, folder, ending):
    """The delete is at the head and has closed the holder; the upgrade waits behind it."""
    await seed(version=1)
    held, waiter = await asyncio.gather(holder(tabs), tabs.start(SUPPORT))
    await waiter.run("tasks = [asyncio.create_task(localsync.delete_database('app'))]")
    await held.run("await eventually(lambda: db.close_reason)")
    if ending == "timed out":
        for request in ("delete_database('app'", "connect('app', version=2"):
            with pytest.raises(localsync.LockTimeoutError, match=f"process {waiter.pid},"):
                await waiter.run(f"await localsync.{request}, timeout=0.05)")
    else:
        await waiter.run("tasks.append(asyncio.create_task(localsync.connect('app', version=2)))")
        await until_queued(folder, 2)
    behind = asyncio.create_task(contents())
    await until_queued(folder, 2 if ending == "timed out" else 3)
    if ending == "killed":
        await waiter.kill()
    else:
        await waiter.run("[task.cancel() for task in tasks]; await asyncio.wait(tasks); None")
    assert await behind == (1, {"todos": [{"id": 1}]})
    assert await held.run("commits.release(); await db.wait_closed()") == "delete"
    assert await contents() == (1, {"todos": [{"id": 1}, {"id": "held"}]})
    assert lock_files(folder) == []


@pytest.mark.parametrize("verb", ["delete", "upgrade"])
async def test_a_request_that_times_out_at_the_head_names_the_holder(tabs, verb):
    held = await holder(tabs)
    with pytest.raises(localsync.LockTimeoutError, match=f"process {held.pid},"):
        if verb == "delete":
            await localsync.delete_database("app", timeout=0.05)
        else:
            await localsync.connect("app", version=1, timeout=0.05)
    await held.run("commits.release(); await write")
    assert await contents() == (0, {"todos": [{"id": "held"}]})


async def test_a_killed_connection_blocks_nothing_and_its_files_are_cleared(tabs, folder):
    held = await holder(tabs)
    delete = asyncio.create_task(localsync.delete_database("app"))
    await held.run("await eventually(lambda: db.close_reason)")
    await held.kill()
    assert await delete is True
    assert lock_files(folder) == []
    assert set(os.listdir(folder)) == {".locks", "app.sqlite3"}


async def test_a_blocked_name_holds_up_no_other(folder):
    with closing(foreign_handle(await seed())):
        delete = asyncio.create_task(localsync.delete_database("app"))
        await until_queued(folder, 1)
        await seed(name="other", timeout=0)
    assert await delete is True

"""The worker reaches aiosqlite's thread through private names. These fail if those change."""

import ast
import asyncio
import sqlite3
import threading
from pathlib import Path

import pytest

import localsync
from localsync._backends.sqlite.worker import Worker


@pytest.fixture
async def worker(tmp_path):
    (tmp_path / "file.sqlite3").touch()
    started = Worker(tmp_path / "file.sqlite3")
    yield started
    await started.finish()


def test_no_other_file_imports_aiosqlite():
    def imports(path):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (node.module or "").split(".")[0]

    sources = Path(localsync.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "aiosqlite" in imports(path)] == ["worker.py"]


async def test_functions_run_in_order_on_one_daemon_thread(worker):
    order = []
    await asyncio.gather(*(worker.run(order.append, number) for number in range(100)))
    thread = await worker.run(threading.current_thread)
    assert order == list(range(100))
    assert thread.daemon and thread is not threading.current_thread()
    assert thread is await worker.run(threading.current_thread)


async def test_functions_and_aiosqlite_share_the_connection(worker):
    await worker.run(lambda: worker.open().execute("CREATE TEMP TABLE t (x)").close())
    assert await worker.execute_fetchall("SELECT count(*) FROM t") == [(0,)]


async def test_finish_closes_the_connection_and_ends_the_thread(worker):
    sql = await worker.run(worker.open)
    thread = await worker.run(threading.current_thread)
    await worker.finish()
    assert not thread.is_alive()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        sql.total_changes  # noqa: B018


async def test_a_finished_worker_refuses_instead_of_hanging(worker):
    await worker.finish()
    with pytest.raises(localsync.StorageError):
        await worker.run(print)


async def test_faults_of_sqlite_and_the_system_become_storage_errors(worker):
    worker.path.unlink()
    for step, cause in ((worker.open, sqlite3.Error), (worker.path.read_text, OSError)):
        with pytest.raises(localsync.StorageError, match=r"file\.sqlite3") as caught:
            await worker.run(step)
        assert isinstance(caught.value.__cause__, cause)
    with pytest.raises(ZeroDivisionError):
        await worker.run(divmod, 1, 0)


async def test_a_cancellation_takes_effect_only_after_the_function(worker):
    release, events = threading.Event(), []

    async def caller():
        try:
            await worker.run(lambda: release.wait() and events.append("function ended"))
        except asyncio.CancelledError:
            events.append("cancelled")

    task = asyncio.create_task(caller())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.sleep(0)
    release.set()
    await task
    assert events == ["function ended", "cancelled"]

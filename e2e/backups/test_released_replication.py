"""Release 0.1.0 cannot break a replicated database."""

import pytest

from e2e.backups.test_writers import OPEN, needs_release, old_tabs  # noqa: F401
from localsync.replication import MemoryRemote

pytestmark = needs_release

ATTEMPT = """
try:
    await {}
except localsync.LocalSyncError as error:
    note((type(error).__name__, str(error)))
"""


@pytest.mark.parametrize("write", ["todos.put({'id': 9})", "todos.delete(1)", "todos.clear()"])
async def test_its_open_and_its_write_are_refused_and_it_still_follows(old_tabs, db, write):  # noqa: F811
    old = await old_tabs.start(OPEN)
    await old.run("await todos.put({'id': 1})")
    server, todos = MemoryRemote(), await db.collection("todos")
    server.put("todos", {"id": 2})
    async with db.replicate(server, [todos]) as replication:
        await replication.sync()
        await old.run(ATTEMPT.format(write))
        await old.run(ATTEMPT.format("localsync.connect('app')"))
        await old.run("await todos.where(F.id == 2).wait()")
        await replication.sync()
    [(write_error, text), (open_error, _)] = old.seen
    assert (write_error, open_error) == ("StorageError", "VersionError")
    assert "this store is replicated" in text
    assert dict(todos) == server.rows["todos"] == {1: {"id": 1}, 2: {"id": 2}}

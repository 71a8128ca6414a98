"""`backup` and `restore`."""

import asyncio
from contextlib import closing

from tests.connections.support import contents, foreign_handle, seed


async def test_a_backup_is_restored_under_a_running_program(cli, db, tmp_path):
    await db.collection("todos").put({"id": 1})
    assert "Backed up 'app'" in (await cli.ok("backup", "app", tmp_path / "copy")).out
    await db.collection("todos").put({"id": 2})
    (await cli("restore", "app", tmp_path / "copy")).failed(2, "--yes")
    declined = await cli.on_terminal("restore", "app", tmp_path / "copy", typed=b"n\n")
    assert (declined.status, db.close_reason) == (1, None)
    assert "Really replace the database 'app'" in declined.err
    assert "Restored" in (await cli.ok("restore", "app", tmp_path / "copy", "--yes")).out
    await cli.ok("restore", "new", tmp_path / "copy")  # with nothing to lose, it does not ask
    assert db.close_reason == "restore"
    assert await contents() == await contents("new") == (0, {"todos": [{"id": 1}]})


async def test_each_refusal_names_its_cause(cli, db, folder, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"id": 1}\n' * 99)
    outcomes = await asyncio.gather(
        cli("backup", "absent", tmp_path / "copy"),
        cli("backup", "app", tmp_path),
        cli("backup", "app", "-"),
        cli("restore", "app", tmp_path / "absent\x1b", "--yes"),
        cli("restore", "app", tmp_path / "rows.jsonl", "--yes"),
    )
    expected = [(1, "no database"), (1, "not a plain file"), (2, "stdout")]
    expected += [(1, r"absent\x1b: No such file"), (1, "not a SQLite file")]
    for outcome, (status, words) in zip(outcomes, expected, strict=True):
        outcome.failed(status, words)
    assert db.close_reason is None and not (folder / "absent.sqlite3").exists()


async def test_a_blocked_restore_times_out_with_the_data_intact(cli, tmp_path):
    backup = await seed([{"id": 2}], directory=tmp_path)
    with closing(foreign_handle(await seed())):
        outcome = await cli("restore", "app", backup, "--yes", "--timeout", "0.1")
    outcome.failed(3, "outside localsync", "intact")
    assert await contents() == (0, {"todos": [{"id": 1}]})

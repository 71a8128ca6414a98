"""The command line on stores that have rules."""

import json
import shutil
import subprocess

import pytest

import localsync
from e2e.cli.support import in_one_process, until_said
from tests.connections.support import raw, stored_keys
from tests.rules.support import drop, emails, is_clash, user, users_of


@pytest.fixture
async def path():
    """Of a closed database."""
    async with localsync.connect("app") as db:
        users = db.collection("users", unique=["email"], expires="until")
        await users.put_many(users_of(ann="a", bob="b"))
    return db.path


def stored_emails(path):
    return dict(raw(path, "SELECT key, json_extract(value, '$.email') FROM users"))


def test_an_import_is_judged_at_its_end(path, tmp_path):
    between = [user(n, n) for n in range(300)]  # more than one page

    def importing(name, rows, *options):
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return ["import", "app", "users", str(tmp_path / name), *options]

    swap, taken, unfit, twice = in_one_process(
        [
            importing("swap", [user("ann", "b"), *between, user("bob", "a")]),
            importing("taken", users_of(cy="c", di="a")),
            importing("unfit", users_of(cy="c", di=0.5)),
            importing("twice", users_of(cy="c", di="c"), "--replace"),
        ]
    )
    assert swap.status == 0
    taken.failed(1, "'email'", "'bob'")
    unfit.failed(1, "'email'", "float")
    twice.failed(1, "'email'")
    assert stored_emails(path) == {"ann": "b", "bob": "a"} | {n: n for n in range(300)}


async def test_commands_that_only_read_delete_nothing(cli, path, tmp_path):
    due = {"id": "old", "until": 0}
    raw(path, "INSERT INTO users VALUES ('old', ?)", json.dumps(due))
    log = raw(path, "SELECT * FROM _localsync_log")
    watching = await cli.start("watch", "app", "users")
    await until_said(watching, "atching")
    assert due in (await cli.ok("export", "app", "users")).lines
    commands = [["list"], ["info", "app"], ["check", "app"], ["backup", "app", str(tmp_path / "b")]]
    assert [outcome.status for outcome in in_one_process(commands)] == [0] * 4
    assert watching.returncode is None
    assert stored_keys(tmp_path / "b", "users") == ["ann", "bob", "old"]
    assert raw(path, "SELECT * FROM _localsync_log") == log


async def test_check_finds_dropped_parts_and_the_rows_that_slipped_in(cli, path):
    drop(path, "trigger", "*_unique_insert_*")
    drop(path, "index", "*_expires_*")
    for row in users_of(cy="a", di=0.5):
        raw(path, "INSERT INTO users VALUES (?, ?)", row["id"], json.dumps(row))

    async def problems(*options):
        outcome = await cli("check", "app", "--json", *options)
        assert outcome.status == 1
        return [problem["key"] for problem in json.loads(outcome.out)["problems"]]

    assert sorted(await problems(), key=str) == [None, None, "ann", "cy", "di"]
    assert sorted(await problems("--repair")) == ["ann", "cy", "di"]
    raw(path, "DELETE FROM users WHERE key IN ('cy', 'di')")
    assert (await cli("check", "app")).status == 0


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="the sqlite3 shell is not installed")
async def test_the_shells_dump_keeps_the_rules(path, tmp_path):
    raw(path, "INSERT INTO users VALUES ('old', ?)", json.dumps({"id": "old", "until": 0}))
    dump = subprocess.check_output(["sqlite3", path, ".dump"])
    subprocess.run(["sqlite3", "-bail", tmp_path / "rebuilt"], input=dump, check=True)
    await localsync.restore_database("copy", tmp_path / "rebuilt")
    async with localsync.connect("copy") as db:
        users = await db.collection("users")
        assert await emails(users) == {"ann": "a", "bob": "b"}
        assert await is_clash(users.put, user("cy", "a"))
        assert raw(db.path, "PRAGMA user_version") == [(2,)]

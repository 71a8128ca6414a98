"""Root, the owner, a colleague and a stranger, each a real user. Only root can set that up."""

import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

import localsync
from e2e.cli.support import Cli
from tests.connections.support import seed

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

OWNER, COLLEAGUE, STRANGER, GROUP = 61001, 61002, 61003, 61100

# It imports all that it will need first, since other users may not be able to read this Python.
BECOME = """
import os, tempfile
with tempfile.TemporaryDirectory() as scratch:
    async with localsync.connect("app", directory=scratch) as db:
        await db.collection("todos").put({"id": 0})
os.setgroups(groups), os.setgid(uid), os.setuid(uid), os.umask(umask)
"""

WRITE = """
async with localsync.connect("app") as db:
    await db.collection("todos").put({"id": os.getuid()})
"""


@pytest.fixture
def public(monkeypatch):
    """A folder that other users can reach."""
    path = Path(tempfile.mkdtemp())
    path.chmod(0o755)
    monkeypatch.setenv("LOCALSYNC_DIR", str(path))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def user(tabs):
    return lambda uid, *groups, umask=0o022: tabs.start(BECOME, uid=uid, groups=groups, umask=umask)


@pytest.fixture(params=[0o022, 0o077], ids=oct)
def roots_umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


def owners(folder):
    return {path.lstat().st_uid for path in folder.rglob("*")}


async def test_root_leaves_nothing_that_locks_the_owner_out(public, user, roots_umask, tmp_path):
    os.chown(public, OWNER, OWNER)
    owner, cli = await user(OWNER), Cli()
    await owner.run(WRITE)
    await cli.ok("backup", "app", public / "backup")
    for command in (
        ["check", "app", "--repair"],
        ["restore", "app", public / "backup", "--yes"],
        ["delete", "app", "--yes"],
    ):
        shutil.rmtree(public / ".locks")
        await cli.ok(*command)
        assert owners(public) == {OWNER}
        await owner.run(WRITE)


async def test_what_root_makes_in_a_users_folder_is_that_users(public, user, roots_umask):
    os.chown(public, OWNER, OWNER)
    owner, deep = await user(OWNER), public / "not" / "yet"
    await Cli().ok("import", "app", "todos", "-", "--dir", deep, stdin=b'{"id": 1}')
    await localsync.restore_database("copy", deep / "app.sqlite3")
    (public / "copy.sqlite3").write_bytes(b"damaged" * 999)
    await localsync.restore_database("copy", deep / "app.sqlite3")
    async with localsync.connect("app") as db:
        todos = await db.collection("todos")
        assert owners(public) == {OWNER}
        await owner.run(WRITE)
        assert await todos.query().wait() == [{"id": OWNER}]


async def test_root_gives_a_lock_folder_to_the_databases_owner(public, user, roots_umask):
    public.chmod(0o1777)
    owner = await user(OWNER)
    await owner.run(WRITE)
    shutil.rmtree(public / ".locks")
    await seed()
    await owner.run(WRITE)
    await (await user(STRANGER)).run(WRITE.replace('"app"', '"mine"'))


@pytest.mark.parametrize("maker", ["a member", "root"])
async def test_a_group_shares_a_database(public, user, maker):
    os.chown(public, 0, GROUP)
    public.chmod(0o2770)
    first = await user(OWNER, GROUP, umask=0o002)
    second = await user(COLLEAGUE, GROUP, umask=0o022)
    await (seed(()) if maker == "root" else first.run(WRITE))
    for tab in (second, first):
        await tab.run('db = await localsync.connect("app"); todos = await db.collection("todos")')
    bells = [path.stat() for path in public.glob(".locks/app/bell-*")]
    assert [bell.st_mode & stat.S_IWGRP for bell in bells] == [stat.S_IWGRP] * 2
    await first.run("await todos.put({'id': 1})")
    await second.run("await todos.where(F.id == 1).wait(); await todos.put({'id': 2})")
    await first.kill()
    assert await second.run('await localsync.delete_database("app")') is True
    await second.run(WRITE)


@pytest.mark.parametrize("folder_mode", [0o700, 0o711, 0o755, 0o777], ids=oct)
async def test_a_user_who_may_not_write_is_told_so(public, user, folder_mode):
    os.chown(public, OWNER, OWNER)
    owner, stranger = await user(OWNER), await user(STRANGER)
    await owner.run(WRITE)
    public.chmod(folder_mode)
    for call in (
        "list_databases()",
        "connect('app')",
        "connect('app', create=False)",
        "delete_database('app')",
    ):
        with pytest.raises(localsync.StorageError, match=f"user {STRANGER} may not write"):
            await stranger.run(f"await localsync.{call}")
    assert owners(public) == {OWNER}


async def test_a_list_has_the_databases_that_the_user_may_open(public, user):
    public.chmod(0o1777)
    owner, stranger = await user(OWNER, umask=0o077), await user(STRANGER)
    await owner.run(WRITE)
    await stranger.run(WRITE.replace('"app"', '"mine"'))
    assert await stranger.run("[db.name for db in await localsync.list_databases()]") == ["mine"]
    assert stat.S_IMODE((public / ".locks" / "app").stat().st_mode) == 0o700

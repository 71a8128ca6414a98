"""A store behaves the same whatever SQL would make of its name."""

import asyncio
import json

import pytest

import localsync
from e2e.cli.support import Cli
from localsync import F
from tests.connections.support import contents
from tests.format.names import all_names

NAMES = all_names()
# Many to a database, so that each also has the chance to disturb its neighbours.
GROUPS = [NAMES[start::24] for start in range(24)]


def rows(*numbers):
    return [{"id": key, "n": n} for key, n in enumerate(numbers)]


async def use(name, db, follower):
    followed = await follower.collection(name)
    store = db.collection(name, mode="on-demand", indexes=[F.n])
    await store.replace(rows(1, 2, 3, 4))
    await store.put({"id": 0, "n": 9})
    await store.update(1, {"n": 8})
    await store.delete(3)
    await follower.refresh()
    assert dict(followed) == dict(enumerate(rows(9, 8, 3))), name
    assert await store.limit(2).fetch() == rows(9, 8), name
    query = store.where(F.n > 3).order_by(F.n).limit(1)
    assert await query.fetch() == [{"id": 1, "n": 8}], name
    assert (await query.explain()).index is not None, name


@pytest.mark.parametrize("names", GROUPS, ids=range(len(GROUPS)))
async def test_a_store_is_written_followed_queried_reopened_and_upgraded(names):
    async with (
        localsync.connect("app", durability="normal") as db,
        localsync.connect("app", durability="normal") as follower,
    ):
        for name in names:
            await use(name, db, follower)
    assert await contents() == (0, dict.fromkeys(names, rows(9, 8, 3)))
    [listed] = await localsync.list_databases()
    assert listed.stores == dict.fromkeys(names, 3)

    async def change(upgrade):
        for name in names:
            await upgrade.rename_store(name, "aside")
            assert await upgrade.rows(name) == []
            await upgrade.rename_store("aside", name)
            await upgrade.transform(name, lambda row: row.update(n=-row["n"]))
            await upgrade.put_many(name, rows(7))

    async with localsync.connect("app", version=1, on_upgrade=change):
        assert await contents() == (1, dict.fromkeys(names, rows(7, -8, -3)))

    async def drop(upgrade):
        for name in names:
            await upgrade.drop_store(name)

    async with localsync.connect("app", version=2, on_upgrade=drop):
        assert await contents() == (2, {})


@pytest.mark.parametrize("name", ["excluded", "pragma_user_version"])
async def test_the_commands_take_such_a_store(name):
    cli = Cli()
    try:
        await cli.ok("import", "app", name, "-", stdin=json.dumps(rows(1, 2)).encode())
        watch = await cli.start("watch", "app", name)
        assert (await watch.stderr.readline()).startswith(b"Watching")
        await cli.ok("import", "app", name, "-", stdin=json.dumps(rows(3)).encode())
        heard = json.loads(await watch.stdout.readline())
        assert heard == {"store": name, "kind": "update", "key": 0, "row": rows(3)[0]}
        exported, _ = await asyncio.gather(cli.ok("export", "app", name), cli.ok("check", "app"))
        assert exported.lines == rows(3, 2)
        await cli.ok("clear", "app", name, "--yes")
        assert json.loads((await cli.ok("info", "app", "--json")).out)["stores"] == {name: 0}
    finally:
        await cli.end_all()

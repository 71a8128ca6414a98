"""`status`, which reads only the file and its locks."""

import asyncio
import dataclasses
import json
from datetime import datetime
from decimal import Decimal

import localsync
from localsync.replication import MemoryRemote, Refusal, ReplicationStatus


async def test_a_database_that_does_not_replicate_is_said_to_and_stays_so(cli, db):
    await db.collection("todos")
    await db.close()
    before = db.path.read_bytes()
    (await cli("status", "app", "--json")).failed(1, "'app' does not replicate")
    assert db.path.read_bytes() == before


async def test_it_is_the_leaders_status_and_stopped_with_no_leader(cli, db):
    server, todos = MemoryRemote(), db.collection("todos")
    async with db.replicate(server, [todos], merge={"todos": {"n": "add"}}) as replication:
        await replication.sync()
        failed = asyncio.Event()
        replication.on_status(lambda status: status.state == "offline" and failed.set())
        server.offline = True
        await todos.put({"id": 1})
        await failed.wait()
        shown, status = await cli.json("status", "app"), replication.status
    assert shown.pop("rejections") == []
    shown["synced_at"] = datetime.fromisoformat(shown["synced_at"])
    assert (ReplicationStatus(**shown), status.unsent) == (status, 1)

    stopped, text = await asyncio.gather(cli.json("status", "app"), cli.ok("status", "app"))
    assert stopped.keys() == {*dataclasses.asdict(status), "rejections"}
    assert (stopped["state"], stopped["error"], stopped["unsent"]) == ("stopped", None, 1)
    assert f"last error  {status.error}\n" in text.out
    assert "merge       todos.n=add\n" in text.out


async def test_rejections_are_listed_with_their_rows_and_without_their_writer(cli, db):
    nasty = "no\x1b[2J\x9b\nway"

    async def review(mutation):
        return Refusal(code="nope", message=nasty)

    server, seats = MemoryRemote(review=review), db.collection("seats", key=("row", "n"))
    server.put("seats", {"row": 1, "n": 0, "note": "old"}, key=("row", "n"))
    async with db.replicate(server, [seats]) as replication:
        await replication.wait_loaded()
        edit = {"note": localsync.MISSING, "price": Decimal("1.50")}
        await db.transaction(lambda: seats.update((1, 0), edit), meta={"by": "ann"})
        await asyncio.gather(*(seats.put({"row": 2, "n": n}) for n in range(24)))
        await replication.sync()
        mutation = (await replication.rejections())[0].mutation
    listed, text = await asyncio.gather(cli.ok("status", "app", "--json"), cli.ok("status", "app"))

    first, *others = json.loads(listed.out)["rejections"]
    price = {"price": {"$ls.decimal": "1.50"}}
    patch = {"store": "seats", "key": [1, 0], "kind": "update"}
    assert first["mutation"]["patches"] == [patch | {"set": price, "unset": ["note"], "add": {}}]
    assert (first["mutation"]["id"], first["mutation"]["meta"]) == (mutation.id, {"by": "ann"})
    assert (first["refusal"]["code"], first["refusal"]["message"]) == ("nope", nasty)
    assert (first["rows"], len(others)) == ({"seats": [{"row": 1, "n": 0} | price]}, 24)
    assert r"update seats (1, 0)  nope  no\x1b[2J\x9b\nway" in text.out
    assert (text.out.count("nope"), "oldest 20 of 25" in text.out) == (20, True)
    for out in (listed.out, text.out):
        assert mutation.writer not in out and out.replace("\n", "").isprintable()

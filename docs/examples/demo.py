"""Two scenes. Run them with `make demo`.

1. Three processes vote on lunch in one database.
2. Two machines, each with its own database, edit the order offline and converge.
"""

import asyncio
import logging
import multiprocessing
import random
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import localsync
from localsync import Change, Collection, F
from localsync.replication import MemoryRemote, Replication

Row = dict[str, Any]

VOTERS = ["A", "B", "C"]
DISHES = ["curry", "noodles", "pizza", "salad", "tacos"]
VOTES_EACH = 6


def say(who: str, text: str) -> None:
    print(f"{who:>6} | {text}\n", end="", flush=True)


async def vote(name: str, folder: str) -> None:
    """What each of the three processes does."""
    db = await localsync.connect("lunch", directory=folder)
    dishes = await db.collection("dishes")
    voters = await db.collection("voters")

    def hear(changes: list[Change[Row]]) -> None:
        for change in changes:
            if change.row and change.row["last_voter"] != name:
                say(name, f"sees {change.row['last_voter']} vote for {change.key}")

    def add_vote(dish: Row) -> None:
        """If another process got there first, this runs again on the newer row."""
        dish["votes"] += 1
        dish["last_voter"] = name

    dishes.subscribe(hear, committed=True)
    await voters.put({"id": name, "done": False})
    await voters.agg(present=localsync.count()).where(F.present == len(VOTERS)).wait()

    for _ in range(VOTES_EACH):
        await asyncio.sleep(random.uniform(0.05, 0.4))
        await dishes.update(random.choice(DISHES), add_vote)
    await voters.update(name, {"done": True})

    reason = await db.wait_closed()
    say(name, f"was closed ({reason}), and can still read its {len(dishes)} rows")


def voter(name: str, folder: str) -> None:
    asyncio.run(vote(name, folder))


async def show_top(dishes: Collection[Row]) -> None:
    top = dishes.where(F.votes > 0).order_by(F.votes.desc()).limit(3)
    async with top.live() as live:
        async for rows in live:  # now, and again whenever any process changes the result
            say("top 3", ", ".join(f"{row['id']} {row['votes']}" for row in rows) or "no votes yet")


async def three_processes(folder: str) -> None:
    async with localsync.connect("lunch", directory=folder) as db:
        dishes = await db.collection("dishes", indexes=[F.votes])
        await dishes.put_many({"id": dish, "votes": 0, "last_voter": None} for dish in DISHES)
        showing = asyncio.create_task(show_top(dishes))

        spawn = multiprocessing.get_context("spawn")
        processes = [spawn.Process(target=voter, args=(n, folder), daemon=True) for n in VOTERS]
        for process in processes:
            process.start()

        finished = db.collection("voters").where(F.done == True).agg(n=localsync.count())
        await finished.where(F.n == len(VOTERS)).wait()
        total = dishes.agg(votes=F.votes.sum()).all()[0]["votes"]
        if total != len(VOTERS) * VOTES_EACH:
            raise SystemExit(f"{len(VOTERS) * VOTES_EACH} votes were cast, and {total} counted")
    await showing

    say("main", "deletes the database, while the voters are still connected")
    await localsync.delete_database("lunch", directory=folder)
    for process in processes:
        await asyncio.to_thread(process.join)
    say("main", f"total: {total} votes, checked against {len(VOTERS)} x {VOTES_EACH} cast")


def describe(order: Iterable[Row]) -> str:
    rows = sorted(order, key=lambda row: row["id"])
    return ", ".join(f"{row['portions']} {row['spice']} {row['id']}" for row in rows)


@asynccontextmanager
async def machine(
    name: str, folder: str, server: MemoryRemote
) -> AsyncIterator[tuple[Collection[Row], Replication]]:
    """A database of its own, which shares nothing with the other but the server."""
    async with localsync.connect(name, directory=folder) as db:
        order = await db.collection("order")
        merge = {"order": {"portions": "add"}}  # racing increments add up
        async with db.replicate(server, [order], merge=merge) as replication:
            await replication.wait_loaded()
            say(name, f"loads {describe(order.values())}")
            yield order, replication


async def two_machines(folder: str) -> None:
    server = MemoryRemote()  # in production, PostgreSQL
    server.put("order", {"id": "curry", "portions": 1, "spice": "mild"})

    async with (
        machine("laptop", folder, server) as (on_laptop, laptop),
        machine("phone", folder, server) as (on_phone, phone),
    ):
        server.offline = True
        say("server", "goes out of reach, and both machines go on writing")
        await on_laptop.update("curry", lambda row: row.update(portions=row["portions"] + 2))
        await on_laptop.insert({"id": "tacos", "portions": 2, "spice": "mild"})
        await on_phone.update("curry", lambda row: row.update(portions=row["portions"] + 1))
        await on_phone.update("curry", {"spice": "hot"})
        say("laptop", f"shows {describe(on_laptop.values())} ({laptop.status.unsent} unsent)")
        say("phone", f"shows {describe(on_phone.values())} ({phone.status.unsent} unsent)")

        server.offline = False
        say("server", f"is back, and still has {describe(server.rows['order'].values())}")
        await laptop.sync()
        await phone.sync()
        await laptop.sync()  # for what the phone has just sent
        say("laptop", f"shows {describe(on_laptop.values())} ({laptop.status.unsent} unsent)")
        say("phone", f"shows {describe(on_phone.values())} ({phone.status.unsent} unsent)")

        if not dict(on_laptop) == dict(on_phone) == server.rows["order"]:
            raise SystemExit("the machines and the server differ")
        say("main", "converged: both machines have the server's rows")


async def main(folder: str) -> None:
    print("Scene 1: three processes share one database\n", flush=True)
    await three_processes(folder)
    print("\nScene 2: two machines go offline, both write, and converge\n", flush=True)
    await two_machines(folder)


if __name__ == "__main__":
    logging.getLogger("localsync").setLevel(logging.ERROR)  # it would warn of the outage
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(temporary))

"""What a machine does until it is killed. Each story takes the `Door` and the `Machine`."""

from decimal import Decimal

from tests.replication.histories.model import Call
from tests.replication.servers import whole_row

MILK, TEA, JAM, SEAT = ("items", 1), ("items", 2), ("items", 3), ("seats", ("A", 1))
LOADED = [(store, key) for n in range(12) for store, key in [("items", n), ("seats", ("B", n))]]


def row(place, name, **fields):
    return whole_row(*place, name=name, **{"stock": 10, "price": Decimal("1.00")} | fields)


def sale(place):
    return Call(place, "update", gains={"stock": -1})


async def stored(begun):
    _, _, outcome = begun
    await outcome


async def a_day(door, machine):
    """A first start with a row of its own, work offline, a lost reply, rejections and a reload."""
    await door.commit({place: row(place, "first") for place in (MILK, TEA, SEAT)})
    connection = await machine.connect(("eager", "on-demand"))
    await stored(connection.write(Call(JAM, "insert", row(JAM, "jam")), bare=False))
    await machine.replicate(connection)
    await machine.settle()

    machine.line.down = True
    await stored(connection.transaction([(sale(MILK), None), (sale(SEAT), None)]))
    await stored(connection.write(Call(MILK, "update", {"name": "mine"}), bare=False))
    await stored(connection.write(Call(TEA, "delete"), bare=True))
    await stored(connection.write(sale(JAM), bare=False))
    await connection.withdraw((await connection.unsent())[-1])
    await door.commit({place: row(place, "theirs", stock=20) for place in (MILK, SEAT)})

    machine.line.faults["push"] = ["lost reply", "short answer"]
    machine.line.down = False
    await machine.nudge(connection)
    await machine.nudge(connection)
    await machine.settle()

    conflict, withdrawn = await connection.replication.rejections()
    await stored(connection.retry(conflict, force=True))
    await stored(connection.retry(withdrawn, force=False))
    await connection.replication.reload()
    await machine.settle()


async def a_load(door, machine):
    """A first load of several of the server's own pages."""
    await door.commit({place: row(place, "large", note="x" * 250_000) for place in LOADED})
    connection = await machine.connect()
    await machine.replicate(connection)
    await connection.replication.wait_loaded()


STORIES = {"day": a_day, "load": a_load}
SMALL_PAGES = {"day": 1.0, "load": 0.0}

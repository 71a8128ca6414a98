"""What can go wrong. Each fault returns only when it has done its harm and has been put right.

They wait for progress and not for time, so a slow computer tests as much as a fast one. While one
keeps a gateway or the server down, it waits only for local writes, so no two wait for each other.
"""

import asyncio

import localsync
from e2e.fleet import shop
from e2e.fleet.fleet import GATEWAYS

# On a machine's line


async def cut_line(fleet, machine, draw):
    machine.line.cut()
    await machine.line.on_refusal.wait()
    for _ in range(draw.randint(1, 4)):
        await fleet.new_write(machine)
    machine.line.mend()


async def slow_line(fleet, machine, draw):
    machine.line.longest_delay = draw.uniform(0.05, 0.3)
    await fleet.work_gets_through(machine)
    machine.line.longest_delay = 0


async def drop_request(fleet, machine, draw):
    async with machine.line.catch("request", draw.choice(["/push", "/pull"])):
        pass


async def drop_reply(fleet, machine, draw):
    """The server has committed, and the machine does not know."""
    async with machine.line.catch("reply", "/push"):
        pass


async def tear_reply(fleet, machine, draw):
    async with machine.line.catch("reply", draw.choice(["/push", "/pull"])) as (reply, connection):
        connection.send(reply[: draw.randrange(1, len(reply))])


async def fall_silent(fleet, machine, draw):
    """A reply never comes, and the connection stays open until the machine gives up."""
    async with machine.line.catch("reply", "/push") as (_, connection):
        await connection.until_hung_up()


async def deliver_late(fleet, machine, draw):
    """A push that the machine has given up on arrives beside its next try, or after later ones."""
    async with machine.line.catch("request", "/push") as (request, _):
        pass
    if draw.random() < 0.5:
        await fleet.work_gets_through(machine)
    else:
        async with machine.line.catch("request", "/push") as (again, _):
            await asyncio.gather(machine.line.deliver(request), machine.line.deliver(again))
    while not await machine.line.deliver(request):
        await fleet.history.next("answered")


# On a machine


async def kill_till(fleet, machine, draw):
    mode = draw.choice(shop.MODES)
    await fleet.history.next("begin", machine=machine.name, mode=mode)
    await machine.tills[mode].kill()
    await fleet.start_till(machine, mode)


async def kill_machine(fleet, machine, draw):
    """Both its processes die while an answer is on its way to them."""
    async with machine.line.catch("reply", "/push"):
        await asyncio.gather(*(till.kill() for till in machine.tills.values()))
    await asyncio.gather(*(fleet.start_till(machine, mode) for mode in shop.MODES))


async def stop_till(fleet, machine, draw):
    """It may be the one that talks, and may hold the write lock."""
    await _stop_for_a_while(fleet, machine.tills[draw.choice(shop.MODES)], draw)


async def restore(fleet, machine, draw):
    """The backup holds a write that has been sent since, and lacks one that never was."""
    till = machine.tills[draw.choice(shop.MODES)]
    if not machine.backup.exists() or draw.random() < 0.5:
        machine.line.cut()
        await fleet.new_write(machine)
        await till.ask("back_up", machine.backup)
        machine.line.mend()
        await fleet.work_gets_through(machine)

    machine.line.cut()
    await fleet.new_write(machine)
    await till.ask("list_what_a_restore_may_wipe_out")
    since = fleet.history.now()
    await localsync.restore_database("till", machine.backup, directory=machine.folder)
    fleet.record.add("restored", machine=machine.name)
    machine.line.mend()
    for mode in shop.MODES:
        await fleet.history.next("ready", since=since, machine=machine.name, mode=mode)


# On a gateway


async def kill_gateway(fleet, name, draw):
    await _in_the_middle_of_a_push(fleet, name, draw)
    await fleet.kill_gateway(name)
    await fleet.start_gateway(name)


async def stop_gateway(fleet, name, draw):
    await _in_the_middle_of_a_push(fleet, name, draw)
    await _stop_for_a_while(fleet, fleet.gateways[name], draw)


# On the server


async def crash_server(fleet, _, draw):
    """It ends when a machine has found that its cursor is no longer good."""
    await _in_the_middle_of_a_push(fleet, draw.choice(GATEWAYS), draw)
    await fleet.crash_server()
    await _some_writes(fleet, draw)
    since = fleet.history.now()
    await fleet.start_server()
    await fleet.history.next("pulled", since=since, afresh=True)


async def _in_the_middle_of_a_push(fleet, gateway, draw):
    await fleet.upstream.next_push(gateway)
    await asyncio.sleep(draw.uniform(0, 0.02))  # so that it strikes at different steps


async def _stop_for_a_while(fleet, process, draw):
    process.stop()
    await _some_writes(fleet, draw)
    process.resume()


async def _some_writes(fleet, draw):
    for _ in range(draw.randint(3, 15)):
        await fleet.history.next("stored")

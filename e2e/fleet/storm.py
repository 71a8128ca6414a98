"""Plans the faults, and lets them loose a few at a time. A seed fixes choices, but not timing."""

import asyncio
from collections import defaultdict
from random import Random

from e2e.fleet import faults, shop
from e2e.fleet.fleet import GATEWAYS
from e2e.fleet.history import patiently

AT_A_TIME = 4
"""Fewer than there are machines, so that one is always writing."""

MACHINES = list(shop.MACHINES)
KINDS = {
    # The fault: its share of a long run, and what it can strike.
    faults.fall_silent: (2, MACHINES),
    faults.restore: (6, MACHINES),
    faults.cut_line: (10, MACHINES),
    faults.slow_line: (7, MACHINES),
    faults.drop_request: (8, MACHINES),
    faults.drop_reply: (16, MACHINES),
    faults.tear_reply: (8, MACHINES),
    faults.deliver_late: (9, MACHINES),
    faults.kill_till: (9, MACHINES),
    faults.kill_machine: (4, MACHINES),
    faults.stop_till: (8, MACHINES),
    faults.kill_gateway: (4, GATEWAYS),
    faults.stop_gateway: (5, GATEWAYS),
    faults.crash_server: (4, ["server"]),
}


def plan(seed, count):
    """One fault of each kind, and the rest by their shares."""
    draw = Random(seed)
    shares = [share for share, _ in KINDS.values()]
    kinds = [*KINDS, *draw.choices(list(KINDS), shares, k=count - len(KINDS))]
    return [(kind, draw.choice(KINDS[kind][1]), Random(draw.random())) for kind in kinds]


async def rage(fleet, seed, count):
    turns, room = defaultdict(asyncio.Lock), asyncio.Semaphore(AT_A_TIME)
    # So that the faults on a target that is seldom struck do not all come at the start.
    in_view = asyncio.Semaphore(3 * AT_A_TIME)

    async def take_turn(fault, target, draw):
        async with turns[target], room:
            await _strike(fleet, fault, target, draw)
        in_view.release()

    async with asyncio.TaskGroup() as tasks:
        for planned in plan(seed, count):
            await in_view.acquire()
            tasks.create_task(take_turn(*planned))


async def _strike(fleet, fault, target, draw):
    async with patiently(f"{fault.__name__} on {target}, and work to get through after it"):
        if target in fleet.machines:
            await fault(fleet, fleet.machines[target], draw)
            await fleet.work_gets_through(fleet.machines[target])
        else:
            await fault(fleet, target, draw)
            await fleet.history.next("answered")
    fleet.record.add("fault", kind=fault.__name__, target=target)

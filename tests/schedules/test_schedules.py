"""Orderings of two writes, a load, a foreign commit and a closure: some, or with `--stress` all."""

import itertools
import random
import shutil

import pytest

import localsync
from tests.gates import allow_plain_tool_in_listeners, gated
from tests.schedules.world import FIRST, World

SLICE = 25


async def play(template, fates, choose):
    """Run one schedule. `choose` picks among the names of the events that can come next."""
    shutil.copy(template, template.with_stem("app"))
    taken = []
    async with gated() as parts:
        await (world := World(*parts)).set_up(fates)
        try:
            while events := world.choices():
                taken.append(choose(list(events)))
                await world.take(events[taken[-1]])
            await world.check_end()
        except AssertionError as error:
            error.add_note(f"The schedule: {', '.join(taken)}")
            raise
    return tuple(taken)


def every_choice():
    """A `choose` for each schedule in turn, depth first. Each run shows where it could branch."""
    unexplored = [[]]
    while unexplored:
        prefix, taken = unexplored.pop(), []

        def choose(names, prefix=prefix, taken=taken):
            if len(taken) < len(prefix):
                taken.append(prefix[len(taken)])
            else:
                unexplored.extend([*taken, name] for name in names[1:])
                taken.append(names[0])
            return taken[-1]

        yield choose


@pytest.mark.parametrize(
    "fates", list(itertools.product(["commit", "abort", "reject"], repeat=2)), ids=" ".join
)
async def test_every_schedule_keeps_the_promises(request, no_blocking_calls, fates):
    allow_plain_tool_in_listeners(no_blocking_calls)
    async with localsync.connect("template") as db:
        await db.transaction(lambda: [db.collection(name).put(FIRST) for name in "ab"])
    stress = request.config.getoption("--stress")
    choosers = every_choice() if stress else [random.Random(str(fates)).choice] * SLICE
    schedules = [await play(db.path, fates, choose) for choose in choosers]
    print(f"\n{len(set(schedules))} schedules in which the writes {' and '.join(fates)}")
    assert len(set(schedules)) == len(schedules) or not stress

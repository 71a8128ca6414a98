"""An exception at each step of committing, following and publishing is loud, and wedges nothing."""

import asyncio
import gc
import itertools
import logging
import random
from collections import defaultdict

import pytest

import localsync
from localsync import ConnectionClosedError
from localsync._backends.sqlite.handles import Reruns
from tests import seams
from tests.gates import answered, is_closure
from tests.schedules.busy import busy_world
from tests.schedules.steps import HAND_OVERS, PUBLISHING, STEPS, Injector, Target
from tests.schedules.stories import STORIES

SEEDS = range(4)
CALLS_UNDER_STRESS = 10
_calls = {}


@pytest.fixture
def small_heap():
    """Makes it cheap to collect the garbage after each schedule."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.usefixtures("small_heap")
@pytest.mark.parametrize("step", STEPS, ids=seams.name_of)
async def test_a_fault_is_loud_and_wedges_nothing(request, template, step):
    calls = await calls_of(step, template)
    assert calls, "no story reaches this step: extend one, or list it in NO_STEPS"
    chance = random.Random(seams.name_of(step))
    whens = ["before"] if step in HAND_OVERS else ["before", "after"]
    count = CALLS_UNDER_STRESS
    if not request.config.getoption("--stress"):
        whens, count = [chance.choice(whens)], 1
    if step in PUBLISHING:
        whens.append("from then on")
    for when in whens:
        injected = 0
        for story, seed, call in chance.sample(calls, len(calls)):
            # Reads that no gate holds race one another, so now and then a call does not come.
            injected += await inject(template, story, seed, Target(step, call, when))
            if injected == count:
                break
        assert injected, f"it was never raised {when}"


async def calls_of(step, template):
    """The story, the seed and the number of each call that a step gets with no fault."""
    if not _calls:
        found = defaultdict(list)
        for story, seed in itertools.product(STORIES, SEEDS):
            for called, number in await census(template, story, seed):
                found[called].append((story, seed, number))
        _calls.update(found)
    return _calls.get(step, [])


async def census(template, story, seed):
    with pytest.MonkeyPatch.context() as patch:
        injector = Injector(patch, STEPS)
        async with busy_world(template, story) as world:
            injector.arm(world.db)
            await world.play(seed)
            injector.disarm()
    return injector.returned


class Logged(logging.Handler):
    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info:
            self.errors.append(record.exc_info[1])


async def inject(template, story, seed, target):
    """Play one schedule with one fault. False if that call did not come."""
    if (target.step, target.when) == (Reruns.begin, "before"):
        story = story._replace(keeps_lock=False)  # only the clock can then end the thread's wait
    unhandled = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
    logged = Logged()
    logger = logging.getLogger("localsync")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logger, "handlers", [logged])
        patch.setattr(logger, "propagate", False)
        injector = Injector(patch, [target.step], target)
        async with busy_world(template, story, note=f"The fault: {target}") as world:
            injector.arm(world.db)
            await world.play(seed)
            injector.disarm()
            if injector.fault is not None:
                await check(world, injector, logged.errors)
    was_raised = injector.fault is not None
    del world, injector, logged, patch
    gc.collect()  # a task tells the handler of its exception when it is freed
    assert not unhandled, f"{target}: left to asyncio's exception handler"
    return was_raised


async def check(world, injector, logged):
    db, fault = world.db, injector.fault
    errors = await world.check_outcomes()
    errors += [await answered(read, "a read") for read in world.reads]
    was_open = db.close_reason is None
    if was_open:
        await world.check_current()
    else:
        await answered(db.wait_closed(), "wait_closed()")
    assert not world.tool.is_locked_out()
    await answered(db.close(), "close()")
    injector.persists = False
    async with localsync.connect("app", durability="normal", timeout=1) as other:
        await other.collection("b", mode="on-demand").put({"id": 99})
    endings = [await answered(watcher, "a stream") for watcher in world.watchers]
    errors += endings + world.status_errors

    if db.close_reason == "error":
        assert all(is_closure(end, "error") or end is fault for end in endings), endings
        assert world.a.status == "error"
        with pytest.raises(ConnectionClosedError) as refusal:
            world.a.put({"id": 1})
        errors += [refusal.value, world.a.error]
        assert fault in logged
    elif injector.place == "read":  # after a closure, no read counts
        assert fault in errors + logged or not was_open, "no one heard of it"
    elif injector.place != "write's function":  # which fails that write, unless it runs again
        assert not was_open, "it did not close the connection"
        assert fault in logged, "no one heard of it"

    for error in errors:
        if isinstance(error, ConnectionClosedError):
            assert error.reason in (db.close_reason, "error")
            assert error.__cause__ is (fault if error.reason == "error" else None)

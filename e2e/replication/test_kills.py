"""A replicating process is killed at each step in turn, and its successor must make all good."""

import asyncio
import itertools
import json
import pickle
import signal
import sys
from collections import Counter
from random import Random

import pytest

from e2e.replication.stories import MILK, row
from tests.replication.histories import checker, model
from tests.replication.histories.events import Pulled, Wrote
from tests.replication.histories.machine import Machine
from tests.replication.histories.model import Call
from tests.replication.histories.network import Door, Line
from tests.replication.servers import serving

STRIDE = 7
"""Without --stress, only every so many steps. It is odd, to fall both before and after them."""


@pytest.fixture
def urls(postgres_url, direct_url):
    return postgres_url, direct_url


@pytest.fixture
async def kills(request, urls, tmp_path):
    """Gives, for a story, each kill's step, history and pieces, and the machine's folder."""
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-m", "e2e.replication.killing"]
    parent = await asyncio.create_subprocess_exec(
        *command, cwd=request.config.rootpath, stdin=pipe, stdout=pipe
    )

    async def kills(story):
        for step in itertools.count(1, 1 if request.config.getoption("--stress") else STRIDE):
            (folder := tmp_path / f"step-{step}").mkdir()
            run = {"story": story, "urls": urls, "folder": str(folder), "step": step}
            parent.stdin.write(json.dumps(run).encode() + b"\n")
            status = int(await parent.stdout.readline())
            if status == 0:
                return
            assert status == -signal.SIGKILL
            yield *pickle.loads((folder / "history").read_bytes()), folder / "machine"

    yield kills
    await parent.communicate(b"")


async def carry_on(urls, history, pieces, directory):
    """Start the machine again, write once more, and check the history of both its lives."""
    in_doubt = [each for each in history.events if isinstance(each, Wrote) and each.ended is None]
    for write in in_doubt:
        write.ended = history.now()

    async with serving("scoped", urls, empty=False) as server:
        door = Door(server, history)
        door.pieces = pieces
        machine = Machine(history, directory, Line(door, Random(0)), file=1)
        try:
            connection = await machine.connect()
            await machine.replicate(connection)
            _, _, outcome = connection.write(Call(MILK, "put", row(MILK, "later")), bare=True)
            await outcome
            await machine.record_end()
        finally:
            await machine.stop()

    check_either_way(history.events, model.Server(server.columns), in_doubt)


def check_either_way(events, server, in_doubt):
    """A write that was never acknowledged may have been stored whole, or not at all."""
    faults = []
    for outcomes in itertools.product([True, False], repeat=len(in_doubt)):
        for write, stored in zip(in_doubt, outcomes, strict=True):
            write.stored = stored
        try:
            checker.check(events, server)
        except AssertionError as fault:
            faults.append(fault)
        else:
            return
    raise AssertionError("\nor else ".join(map(str, faults)))


async def test_a_kill_at_any_step_loses_nothing_repeats_nothing_and_shows_no_flicker(kills, urls):
    steps = Counter()
    async for step, history, pieces, directory in kills("day"):
        steps[step] += 1
        await carry_on(urls, history, pieces, directory)
    print(f"\n{steps.total()} kills: {dict(steps)}")
    assert steps.total() >= 8


async def test_a_load_that_is_killed_goes_on_from_its_last_stored_page(kills, urls):
    steps, resumed = Counter(), 0
    async for step, history, pieces, directory in kills("load"):
        steps[step] += 1
        before = [each for each in history.events if isinstance(each, Pulled)]
        await carry_on(urls, history, pieces, directory)
        first = [each for each in history.events if isinstance(each, Pulled)][len(before)]
        # One page may have been on its way to the disk, and the next one fetched meanwhile.
        assert first.cursor in [None, *(each.next_cursor for each in before)][-3:]
        resumed += len(before) > 2
    print(f"\n{steps.total()} kills: {dict(steps)}")
    assert resumed

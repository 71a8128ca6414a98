"""A replicating process is killed at each step in turn, and its successor must make all good."""

import itertools
import json
import pickle
import signal
import subprocess
import sys
from random import Random

import pytest

from e2e.replication.stories import MILK, row
from tests.replication.histories import checker, model
from tests.replication.histories.events import Pulled, Wrote
from tests.replication.histories.machine import Machine
from tests.replication.histories.model import Call
from tests.replication.histories.network import Door, Line
from tests.replication.servers import serving

STEPS_OF_A_LOAD = ["before a commit", "after a commit", "before a pull", "after a pull"]
STEPS = [*STEPS_OF_A_LOAD, "before a push", "after a push"]

SLICE = {
    "day": {"commit": [4, 13, 22], "pull": [3, 7], "push": [2, 4]},
    "load": {"commit": [8], "pull": [4]},
}
"""Which steps of each kind get a kill without --stress. With it, all do."""


@pytest.fixture
def urls(postgres_url, direct_url):
    return postgres_url, direct_url


@pytest.fixture(scope="module")
def forker(request):
    command, pipe = [sys.executable, "-m", "e2e.replication.killing"], subprocess.PIPE
    root = request.config.rootpath
    with subprocess.Popen(command, cwd=root, stdin=pipe, stdout=pipe, text=True) as process:
        yield process


@pytest.fixture
def kills(request, forker, urls, tmp_path):
    """Kills a story at the steps of one kind in turn.

    It gives the history, the pieces and the machine's folder that each kill leaves.
    """

    def kills(story, step):
        is_stress = request.config.getoption("--stress")
        numbers = itertools.count(1) if is_stress else SLICE[story][step.split()[-1]]
        for count, number in enumerate(numbers):
            (folder := tmp_path / f"kill-{number}").mkdir()
            run = {"story": story, "step": step, "number": number, "folder": str(folder)}
            print(json.dumps(run | {"urls": urls}), file=forker.stdin, flush=True)
            status = int(forker.stdout.readline())
            if status == 0:
                assert count > 0, "the story ended before its first kill"
                print(f"\n{story}: {count} kills {step}")
                return
            assert status == -signal.SIGKILL
            yield *pickle.loads((folder / "history").read_bytes()), folder / "machine"

    return kills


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


@pytest.mark.parametrize("step", STEPS)
async def test_a_kill_loses_nothing_repeats_nothing_and_shows_no_flicker(kills, urls, step):
    for history, pieces, directory in kills("day", step):
        await carry_on(urls, history, pieces, directory)


@pytest.mark.parametrize("step", STEPS_OF_A_LOAD)
async def test_a_load_that_is_killed_goes_on_from_its_last_stored_page(kills, urls, step):
    for history, pieces, directory in kills("load", step):
        before = [each for each in history.events if isinstance(each, Pulled)]
        await carry_on(urls, history, pieces, directory)
        first = [each for each in history.events if isinstance(each, Pulled)][len(before)]
        # One page may have been on its way to the disk, and the next one fetched meanwhile.
        assert first.cursor in [None, *(each.next_cursor for each in before)][-3:]

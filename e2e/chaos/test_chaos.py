"""Six processes write, claim, upgrade and delete under SIGKILL and SIGSTOP.

Four use asyncio, and two are blocking programs with threads and forks. A plain reader looks on.
"""

import subprocess
import sys
from collections import Counter

import pytest

from e2e.chaos import checker, history, variety


def pytest_generate_tests(metafunc):
    stress = metafunc.config.getoption("--stress")
    metafunc.parametrize(("seed", "kills"), [(1, 1000)] if stress else [(0, 40)])


@pytest.mark.timeout(1800)
def test_the_history_of_a_storm_is_that_of_a_correct_database(request, folder, seed, kills):
    folder.mkdir()
    command = [sys.executable, "-m", "e2e.chaos.storm", folder, str(seed), str(kills)]
    with subprocess.Popen(command, cwd=request.config.rootpath) as storm:
        try:
            assert storm.wait() == 0
        finally:
            storm.terminate()
    events = history.read(folder / "history")

    lives = checker.check(events)

    signals, ops = Counter(event["event"] for event in events), checker.operations(events).values()
    print(f"\nchaos: {signals['kill']} kills, {signals['stop']} stops, {lives} databases in turn")
    for outcome, label in [("done", "done"), ("failed", "failed"), ("unknown", "cut by a kill")]:
        for client in ("asyncio", "blocking"):
            counts = Counter(op.kind for op in ops if (op.outcome, op.client) == (outcome, client))
            listed = ", ".join(f"{n} {kind}" for kind, n in counts.most_common())
            print(f"  {label}, {client}: {listed}")
    assert signals["kill"] == kills
    assert variety.missing(events) == []

    # The checker is not blind to this history: take the last acknowledged write out of the file.
    last = max((op for op in ops if op.last), key=lambda op: op.ended)
    del events[-1]["seen"][last.id]
    with pytest.raises(AssertionError, match="lost write"):
        checker.check(events)

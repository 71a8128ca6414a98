"""Five machines of two processes, two gateways, a backend and PostgreSQL, under every fault.

It starts its own server and is not marked `postgres`, since a pooler would not come into it.
"""

import pytest

from e2e.fleet import checker, storm
from e2e.fleet.fleet import running_fleet
from e2e.fleet.tally import tally

LEFT_TO_CHANCE = [
    *(("confirmed", {"kind": kind, "refusal": None}) for kind in checker.REASONS),
    *(("confirmed", {"refusal": code}) for code in ("invalid", "conflict")),
    ("synced", {}),
    ("pulled", {"more": True}),
    ("saw", {"reader": "eager listener"}),
    ("saw", {"reader": "eager committed listener"}),
    ("saw", {"reader": "eager read"}),
    ("saw", {"reader": "on-demand listener"}),
    ("saw", {"reader": "on-demand read"}),
]
"""What no fault brings about for certain. The fleet works on until each has happened."""


def pytest_generate_tests(metafunc):
    stress = metafunc.config.getoption("--stress")
    metafunc.parametrize(("seed", "faults"), [(1, 1000)] if stress else [(0, 16)])


@pytest.mark.timeout(3600)
async def test_a_fleet_loses_nothing_repeats_nothing_and_converges(folder, seed, faults):
    folder.mkdir()
    print(f"\nfleet: seed {seed}, with its history and warnings in {folder}")
    async with running_fleet(folder, seed) as fleet:
        await storm.rage(fleet, seed, faults)
        for kind, facts in LEFT_TO_CHANCE:
            await fleet.history.next(kind, since=0, **facts)
        server = await fleet.come_to_rest()
        fleet.history.catch_up()
    events = fleet.history.events

    checker.check(events, server)

    counts = tally(events, server)
    for heading, counter in counts.items():
        print(f"  {heading}:", ", ".join(f"{n} {what}" for what, n in counter.most_common()))
    done = counts["faults"]
    assert (done.total(), len(done)) == (faults, len(storm.KINDS))
    assert counts["restores"]["wiped out a write"] == done["restore"]
    assert counts["restores"]["sent a decided write again"] == done["restore"]
    lost_replies = done["drop_reply"] + done["fall_silent"] + done["kill_machine"]
    assert counts["answered again"].total() >= lost_replies + done["restore"]

    # The checker is not blind to this history: have the server apply its last write once more.
    last = [each for each in server["audit"] if each["xid"] == server["audit"][-1]["xid"]]
    server["audit"] += [{**each, "xid": 0} for each in last]
    with pytest.raises(AssertionError, match="applied twice"):
        checker.check(events, server)

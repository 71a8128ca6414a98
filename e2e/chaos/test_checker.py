"""The checker accepts a small true history, and names the fault in each doctored one."""

import copy

import pytest

from e2e.chaos import checker
from e2e.chaos.history import ACCOUNTS, OPENING_BALANCE, WORKERS


def true_history():
    """A first upgrade, a transfer, a failed one, a second, and everyone's last look."""
    events, rows = {}, {}

    def record(id, kind, gains=None, outcome="done", **facts):
        gains, seen = gains or {}, copy.deepcopy(rows)
        events[f"{id} begins"] = {"event": "begin", "id": id, "kind": kind, "gains": gains, **facts}
        events[id] = {"event": outcome, "id": id}
        if outcome == "done":
            seen = {key: row for key, row in seen.items() if key in gains or not gains}
            events[id] |= {"seen": seen, "life": "born"}
            for key, gain in gains.items():
                row = rows.setdefault(key, {"id": key, "balance": OPENING_BALANCE, "log": []})
                row.update(version=1, balance=row["balance"] + gain, log=[*row["log"], id])

    record("born", "upgrade", dict.fromkeys(ACCOUNTS, 0), to=1)
    record("first", "transfer", {"a1": -5, "b1": 5})
    record("refused", "transfer", {"a2": -1, "b2": 1}, "failed")
    record("look", "look")
    record("second", "transfer", {"a1": -7, "b3": 7})
    for number in range(WORKERS):
        record(f"final{number}", "final")
    record("stored", "stored")
    return events


def undo(events, id, *keys):
    for key in keys:
        events[id]["seen"][key]["log"].pop()


DOCTORED = {
    "lost write": lambda events: undo(events, "stored", "a1", "b3"),
    "torn transaction": lambda events: undo(events, "look", "b1"),
    "failed write stored": lambda events: events["stored"]["seen"]["a2"]["log"].append("refused"),
    "invented write": lambda events: events["stored"]["seen"]["a2"]["log"].append("nobody's"),
    "repeated write": lambda events: events["stored"]["seen"]["b1"]["log"].append("first"),
    "no serial order": lambda events: events["look"].update(seen=events["stored"]["seen"]),
    "wrong rows": lambda events: events["second"]["seen"]["a1"].update(balance=1),
    "wrong version": lambda events: events["second"].update(version=2),
    "no convergence": lambda events: events["final0"].update(seen=events["look"]["seen"]),
    "damaged file": lambda events: events["stored"].update(integrity="page 3 is never used"),
    "wedged": lambda events: events.update(late={"event": "wedged", "why": "a delete"}),
}


def test_a_true_history_passes():
    assert checker.check(true_history().values()) == 1


@pytest.mark.parametrize("fault", DOCTORED)
def test_a_doctored_history_is_caught(fault):
    DOCTORED[fault](events := true_history())
    with pytest.raises(AssertionError, match=fault):
        checker.check(events.values())

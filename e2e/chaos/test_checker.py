"""The checker accepts small true histories, and names the fault in each doctored one."""

import copy
from contextlib import nullcontext

import pytest

from e2e.chaos import checker, variety
from e2e.chaos.history import ACCOUNTS, WORKERS, new_account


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
                row = rows.setdefault(key, new_account(key))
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


def scripted(script):
    """The history of a database with no unique rule, which does as it is told.

    `x:a1=red` is a whole operation, `x(a1=red` begins one, and `x)` takes effect and ends it.
    `x!a2` ends it with a refusal that names a2, and `x*` stores it as its process is killed. `-` is
    no badge, `look` and `delete` are what they say, and everyone looks at the end.
    """
    events, rows, writes = [], {}, {}

    def whole(kind, begin=None, **facts):
        id = f"{kind}{len(events)}"
        events.append({"event": "begin", "id": id, "kind": kind, **(begin or {})})
        events.append({"event": "done", "id": id, **facts})
        return id

    def look(kind):
        whole(kind, life=rows["a1"]["log"][0], seen=copy.deepcopy(rows))

    def create():
        life = whole("upgrade", {"to": 1, "gains": dict.fromkeys(ACCOUNTS, 0)}, seen={})
        events[-1]["life"] = life
        rows.update({key: {**new_account(key), "version": 1, "log": [life]} for key in ACCOUNTS})

    create()
    for word in script.split():
        if word == "look":
            look("look")
            continue
        if word == "delete":
            whole("delete")
            create()
            continue
        id, mark, rest, life = word[0], word[1], word[2:], rows["a1"]["log"][0]
        if mark in ":(":
            pairs = (pair.split("=") for pair in rest.split(","))
            badges = writes[id] = {key: None if badge == "-" else badge for key, badge in pairs}
            facts = {"kind": "swap", "badges": badges, "gains": dict.fromkeys(badges, 0)}
            events.append({"event": "begin", "id": id, **facts})
        if mark in ":)":
            seen = {key: rows[key] for key in writes[id]}
            events.append({"event": "done", "id": id, "life": life, "seen": seen})
        if mark in ":)*":
            for key, badge in writes[id].items():
                rows[key] = {**rows[key], "badge": badge, "log": [*rows[key]["log"], id]}
        if mark == "!":
            events.append({"event": "failed", "id": id, "life": life, "holder": rest})
    for kind in [*["final"] * WORKERS, "stored"]:
        look(kind)
    return events


POSSIBLE = {
    "one of two racers wins": "x(a1=red y(a2=red x) y!a1",
    "the loser hears first": "x(a1=red y(a2=red y!a1 x)",
    "each store has its own rule": "x:a1=red y:b1=red",
    "a holder claims again": "x:a1=red y:a1=red",
    "a claim is answered before the release": "x:a1=red r(a1=- y:a2=red r)",
    "a holder comes and goes within the call": "y(a2=red x:a1=red r:a1=- y!a1",
    "a swap": "x:a1=red y:a2=blue s:a1=blue,a2=red",
    "a swap meets a third holder": "x:a3=red s(a1=blue,a2=red s!a3",
    "the holder was killed": "x(a1=red x* y(a2=red y!a1",
    "the holder was killed, and never seen": "x(a1=red x* y(a2=red y!a1 delete",
    "the release was killed, and never seen": "x:a1=red r(a1=- r* y:a2=red delete",
    "a delete frees the value": "x:a1=red delete y:a2=red",
}
IMPOSSIBLE = [
    ("two holders", "x:a1=red r(a1=- y:a2=red look r)"),
    ("two winners", "x(a1=red y(a2=red x) y) r:a1=-"),
    ("two winners", "x:a1=red y:a2=red delete"),
    ("two winners", "x:a1=red r(a1=- y:a2=red z:a1=red delete"),
    ("two winners", "x:a3=red s:a1=blue,a2=red r:a3=-"),
    ("unjust refusal", "x(a1=red y(a2=red x!a2 y!a1"),
    ("unjust refusal", "x:a1=red r:a1=- y(a2=red y!a1"),
    ("unjust refusal", "y(a2=red y!a1 x:a1=red"),
    ("unjust refusal", "x:a1=blue y(a2=red y!a1"),
    ("unjust refusal", "x:a1=red y(a2=red y!a3"),
    ("unjust refusal", "x:b1=red y(a2=red y!b1"),
    ("unjust refusal", "x:a1=red delete y(a2=red y!a1"),
    ("unjust refusal", "x:a1=red y:a2=blue s(a1=blue,a2=red s!a2"),
    ("unjust refusal", "x(a1=red y(a2=red y!a1 look delete"),
    ("unjust refusal", "y(a2=red y!a1 x(a1=red x* delete"),
    ("failed write stored", "x:a1=red y(a2=red y* y!a1 r:a1=-"),
]


@pytest.mark.parametrize("story", POSSIBLE)
def test_claims_that_a_unique_rule_allows_pass(story):
    assert checker.check(scripted(POSSIBLE[story])) == 1 + POSSIBLE[story].count("delete")


@pytest.mark.parametrize(("fault", "script"), IMPOSSIBLE)
def test_claims_that_a_unique_rule_forbids_are_caught(fault, script):
    with pytest.raises(AssertionError, match=fault):
        checker.check(scripted(script))


def test_a_claim_must_give_back_the_badge_that_it_asked_for():
    events = scripted("x:a1=red")
    begin, end = (event for event in events if event["id"] == "x")
    begin["kind"] = "claim"
    with pytest.raises(AssertionError, match="wrong rows"):
        checker.check(events)
    end["seen"]["a1"]["badge"] = "red"
    assert checker.check(events) == 1


def test_an_upgrade_may_be_answered_after_its_database_has_been_replaced():
    begin, done, delete, deleted, *rest = scripted("delete x:a1=red")
    running = {"event": "running", "id": begin["id"]}
    assert checker.check([begin, running, delete, deleted, *rest, done]) == 2
    with pytest.raises(AssertionError, match="lost database"):
        checker.check([begin, running, *rest, done])
    with pytest.raises(AssertionError, match="two databases at once"):
        checker.check([begin, delete, deleted, *rest[:2], running, *rest[2:], done])


def test_a_blocking_read_must_not_lag():
    events = true_history()
    events["final0 begins"]["kind"] = "get"
    events["final0"]["seen"] = {"a1": events["look"]["seen"]["a1"]}
    with pytest.raises(AssertionError, match="lost write: final0 did not see second"):
        checker.check(events.values())


@pytest.mark.parametrize(
    ("amid", "why", "fault"),
    [
        (None, "WrongContextError", "needless fork error"),
        ("nothing", "WrongContextError", "needless fork error"),
        ("nothing", "Overdrawn", None),
        ("calls", "WrongContextError", None),
        ("calls", "Overdrawn", None),
        ("a transaction", "WrongContextError", None),
        ("a transaction", "Overdrawn", "unguarded fork"),
    ],
)
def test_a_child_is_refused_only_if_the_database_was_in_use_at_the_fork(amid, why, fault):
    events = true_history()
    events["refused begins"]["forked_amid"], events["refused"]["why"] = amid, why
    with pytest.raises(AssertionError, match=fault) if fault else nullcontext():
        checker.check(events.values())


def test_a_tame_history_lacks_variety():
    lacking = variety.missing(scripted("x:a1=red y:a2=blue s:a1=blue,a2=red"))
    assert "asyncio swap of two badges" not in lacking
    assert {"blocking swap of two badges", "a write by a forked child"} < set(lacking)

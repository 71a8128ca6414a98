"""The checker accepts a small true history, and names the fault in each doctored one."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from tests.replication.histories import checker, model
from tests.replication.histories.events import (
    Broke,
    Committed,
    Confirmed,
    Copied,
    Ended,
    Kept,
    Listed,
    Offered,
    Pushed,
    Saw,
    Sent,
    Withdrew,
    Wrote,
)
from tests.replication.histories.model import Call, Patch

MILK, TEA, SEAT = ("items", 1), ("items", 2), ("seats", 1)
FILE, COPY = 1, 2

SALE = Sent("sale", [Patch(MILK, "update", checked=True, add={"stock": -1})])
RENAME = Sent("rename", [Patch(MILK, "update", True, set={"name": "oat"}, expect={"name": "milk"})])
REMOVAL = Sent("removal", [Patch(TEA, "delete")])
SECOND_SALE = Sent("second sale", SALE.patches)


def rows(stock, name="milk", seat="free", tea=True):
    shown = {MILK: {"name": name, "stock": stock}, SEAT: {"name": seat}}
    return shown | ({TEA: {"name": "tea"}} if tea else {})


def saw(shown, **facts):
    reader = {"file": FILE, "connection": 1, "reader": "listener", "since": 0}
    return Saw(**reader | facts, stores=("items", "seats"), rows=shown)


def wrote(style, call):
    return Wrote(file=FILE, connection=1, style=style, calls=[call], stored=True)


def true_history():
    """A sale whose reply is lost, a rename that conflicts, a delete, a withdrawal, and a copy."""
    last = rows(9, "soy", "taken", tea=False)
    rejections = [(RENAME, "conflict"), (SECOND_SALE, "withdrawn")]
    outbox, answers = [SALE, RENAME, REMOVAL], [None, "conflict", None]
    events = {
        "filled": Committed(changes=rows(10)),
        "loaded": saw(rows(10)),
        "sale": wrote("checked", Call(MILK, "update", gains={"stock": -1})),
        "rename": wrote("checked", Call(MILK, "update", {"name": "oat"})),
        "removal": wrote("bare", Call(TEA, "delete")),
        "written": saw(rows(9, "oat", tea=False)),
        "copied": Copied(file=COPY, source=FILE),
        "second sale": wrote("checked", Call(MILK, "update", gains={"stock": -1})),
        "listed": Listed(file=FILE, mutations=[*outbox, SECOND_SALE]),
        "withdrew": Withdrew(file=FILE, id=SECOND_SALE.id),
        "backend": Committed(changes=rows(10, "soy", "taken")),
        "first offer": Offered(file=FILE, mutations=[*outbox, SECOND_SALE]),
        "first push": Pushed(
            file=FILE, mutations=[SALE], answers=[None], rows=rows(9, "soy", "taken")
        ),
        "pulled": saw(rows(8, "oat", "taken", tea=False)),
        "second offer": Offered(file=FILE, mutations=[*outbox, Sent(SECOND_SALE.id, [])]),
        "second push": Pushed(
            file=FILE,
            mutations=[*outbox, Sent(SECOND_SALE.id, [])],
            answers=[*answers, "withdrawn"],
            rows=last,
        ),
        "copy's push": Pushed(file=COPY, mutations=outbox, answers=answers, rows=last),
        "synced": saw(last, reader="look", synced=True),
        "confirmed": Confirmed(write=0, code="conflict"),
        "kept": Kept(file=FILE, id=RENAME.id, rows={MILK: rows(8, "oat")[MILK]}),
        "end": Ended(file=FILE, rows=last, rejections=rejections, unsent=0, rejected=2),
    }
    for number, event in enumerate(events.values(), 1):
        event.at, event.ended = 10 * number, 10 * number + 1
    events["synced"].since = events["synced"].at - 1
    events["confirmed"].write = events["rename"].at
    return events


def unchecked(sent):
    return Sent(sent.id, [replace(patch, checked=False, expect={}) for patch in sent.patches])


def send_the_removal_checked(events):
    checked = Sent(REMOVAL.id, [Patch(TEA, "delete", checked=True)])
    for name in ("listed", "second push", "copy's push"):
        events[name].mutations[2] = checked


def change(name, **fields):
    return lambda events: vars(events[name]).update(fields)


DOCTORED = {
    "an old value again": ("flicker", change("pulled", rows=rows(10))),
    "a deleted row come back": (
        "flicker",
        change("pulled", rows=rows(9, "oat", "taken", tea=True)),
    ),
    "a difference counted twice": (
        "impossible rows",
        change("pulled", rows=rows(7, "oat", "taken", tea=False)),
    ),
    "part of a transaction": (
        "impossible rows",
        change("synced", rows=rows(9, "soy", "free", tea=False)),
    ),
    "a sync that ends early": (
        "stale rows",
        change("synced", rows=rows(8, "oat", "taken", tea=False)),
    ),
    "a write applied twice": (
        "not applied once",
        change("copy's push", rows=rows(8, "soy", "taken", tea=False)),
    ),
    "a write accepted and not applied": (
        "not applied once",
        change("first push", rows=rows(10, "soy", "taken")),
    ),
    "a write sent again as a new one": (
        "invented write",
        change("copy's push", mutations=[Sent("again", SALE.patches)]),
    ),
    "a write that overtakes": ("out of order", change("first push", mutations=[REMOVAL])),
    "a write that leaves the outbox": (
        "lost write",
        change("listed", mutations=[RENAME, REMOVAL, SECOND_SALE]),
    ),
    "a write sent empty": ("lost write", lambda events: events.pop("withdrew")),
    "a withdrawn write sent": (
        "withdrawal ignored",
        change("second offer", mutations=[SECOND_SALE]),
    ),
    "a conflict accepted": ("lost update", change("second push", answers=[None, None])),
    "a write decided on rows never held": (
        "lost update",
        change("rename", read={MILK: {"name": "milk", "stock": 10}}),
    ),
    "a good write refused": ("wrong refusal", change("first push", answers=["conflict"])),
    "a second answer": ("another answer", change("copy's push", answers=[None, None, None])),
    "patches that change": (
        "wrong patches",
        change("copy's push", mutations=[SALE, unchecked(RENAME)]),
    ),
    "a bare write checked": ("wrong patches", send_the_removal_checked),
    "a checked write left bare": ("wrong patches", change("removal", style="checked")),
    "a rejection confirmed": ("wrong confirmation", change("confirmed", code=None)),
    "a rejection dropped": ("wrong rejections", change("end", rejections=[(RENAME, "conflict")])),
    "a rejection without its row": ("wrong rejections", change("kept", rows={})),
    "a rejection with the server's row": ("wrong rejections", change("kept", rows=rows(9, "soy"))),
    "a write still counted": ("wrong counts", change("end", unsent=1)),
    "a machine left behind": ("no convergence", change("end", rows=rows(9))),
    "a hidden exception": ("failure", lambda events: events.update(late=Broke(why="KeyError"))),
}


def check(events):
    return checker.check(list(events.values()), model.Server())


def test_a_true_history_passes():
    assert list(check(true_history()).answers.values()) == [None, "conflict", None, "withdrawn"]


@pytest.mark.parametrize("case", DOCTORED)
def test_a_doctored_history_is_caught(case):
    fault, doctor = DOCTORED[case]
    doctor(events := true_history())
    with pytest.raises(AssertionError, match=f"^{fault}:"):
        check(events)


@pytest.mark.parametrize("name", ["model", "events", "ledger", "checker"])
def test_the_model_imports_nothing_of_the_package(name):
    tree = ast.parse(Path(__file__).with_name(f"{name}.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert not any("localsync" in ast.unparse(node) for node in imports)

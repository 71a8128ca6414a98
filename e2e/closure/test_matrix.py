"""Each kind of write, in each phase at closure, for each reason, committing or aborting.

Every case has a second collection, whose write is in another phase: one drawn by a seed, or each
in turn under `--stress`. What is expected is worked out here from the case alone.
"""

import asyncio
import itertools
import random
from typing import NamedTuple

import pytest

from e2e.closure.closers import REASONS
from localsync import StorageError
from tests.gates import (
    HeldHandler,
    Rejected,
    Witness,
    answered,
    gated,
    is_closure,
    outcome,
    raised,
    table,
)

pytestmark = pytest.mark.asyncio(loop_scope="module")

ONE, TWO, NEW, EDITED = {"id": 1, "n": 0}, {"id": 2, "n": 0}, {"id": 3, "n": 0}, {"id": 1, "n": 1}
BEFORE = table(ONE, TWO)


def edit_delete_and_insert(rows):
    rows.update(1, {"n": 1})
    rows.delete(2)
    rows.insert(NEW)
    return "done"


KINDS = {  # the call, its result, and the rows after it
    "insert": (lambda rows: rows.insert(NEW), NEW, table(ONE, TWO, NEW)),
    "update": (lambda rows: rows.update(1, {"n": 1}), EDITED, table(EDITED, TWO)),
    "delete": (lambda rows: rows.delete(1), None, table(TWO)),
    "transaction": (edit_delete_and_insert, "done", table(EDITED, NEW)),
    "clear": (lambda rows: rows.clear(), None, {}),
    "replace": (lambda rows: rows.replace([EDITED, NEW]), None, table(EDITED, NEW)),
}

PHASES = [  # in the order in which a case sets them up
    "settled",
    "rejected",
    "accepted",  # `accept()` has ended, and the handler is still running
    "deciding",
    "leaving SQLite",  # SQLite is done with it, and the connection has not heard yet
    "entering SQLite",
    "queued",
    "accepting",  # queued by an `accept()` that has not ended
]
WITH_HANDLER = {"rejected", "accepted", "deciding", "accepting"}
IN_SQLITE = {"leaving SQLite", "entering SQLite"}
IN_QUEUE = {"queued", "accepting"}


class Cell(NamedTuple):
    kind: str
    phase: str
    ending: str

    def __str__(self):
        return " ".join(self)


def pytest_generate_tests(metafunc):
    draw, cases = random.Random(0), []
    for reason, *parts in itertools.product(REASONS, KINDS, PHASES, ["commit", "abort"]):
        cell = Cell(*parts)
        taken = IN_SQLITE if cell.phase in IN_SQLITE else {cell.phase}  # one commit at a time
        phases = [phase for phase in PHASES if phase not in taken]
        for phase in phases if metafunc.config.getoption("--stress") else [draw.choice(phases)]:
            other = Cell(draw.choice(list(KINDS)), phase, draw.choice(["commit", "abort"]))
            cases.append((reason, cell, other))
    metafunc.parametrize(("reason", "cell", "other"), cases, ids=str)


class Side:
    """One collection and its one write."""

    def __init__(self, db, tool, name, cell, reason):
        self.db, self.tool, self.name, self.reason = db, tool, name, reason
        self.kind, self.phase, self.ending = cell
        self.call, self.result, self.after = KINDS[self.kind]
        self.handler = None
        if self.phase in WITH_HANDLER:
            self.handler = HeldHandler(early=self.phase in ("accepted", "accepting"))
        self.rows = db.collection(name, on_write=self.handler)

        # Only inside a transaction can a clear or a replace meet a handler, or show early.
        whole = self.kind in ("clear", "replace")
        self.in_transaction = self.kind == "transaction" or (whole and self.handler is not None)
        self.optimistic = self.in_transaction or not whole
        too_late = reason == "removed" and self.phase in {"entering SQLite", *IN_QUEUE}
        if self.phase == "deciding" or too_late:
            self.fate = "closed"
        else:
            self.fate = "rejected" if self.phase == "rejected" else self.ending
        self.final = self.after if self.fate == "commit" else BEFORE

    async def reach_phase(self, gates):
        self.witness = Witness(self.rows, BEFORE, self.tool)
        self.refusals = []
        self.rows.on_status(lambda _: self.refusals.append(raised(self.rows.put, {"id": "late"})))
        self.caller = asyncio.create_task(self._resume(self._write()))
        await gates.quiet()
        if self.phase == "rejected":
            self.handler.end(approve=False)
        elif self.phase == "leaving SQLite":
            await (await gates.arrival("commit")).run()
        await gates.quiet()

    def _write(self):
        if not self.in_transaction:
            return self.call(self.rows)

        def body():
            self.call(self.rows)
            return self.result

        return self.db.transaction(body, on_write=self.handler)

    async def _resume(self, write):
        answer = await outcome(write)
        published = [BEFORE, *self.witness.committed][-1]
        return answer, [dict(self.rows), published, self.tool.raw_table(self.name)]

    def check_at_closure(self):
        assert self.rows.status == "error"
        assert is_closure(self.rows.error, self.reason)
        assert [is_closure(error, self.reason) for error in self.refusals] == [True]
        assert self.caller.done() == (self.phase in ("settled", "rejected", "deciding"))
        if self.phase in IN_SQLITE | IN_QUEUE:
            assert dict(self.rows) == (self.after if self.optimistic else BEFORE)
            assert self.witness.committed == []
        else:
            assert dict(self.rows) == self.final

    async def check_answer(self):
        if self.phase in ("accepted", "accepting"):
            assert not self.caller.done()
            assert self.handler.state == "waiting"
            self._check_outcome(self.handler.accepted, None)
            self.handler.end()
        elif self.phase == "deciding":
            assert self.handler.state == "cancelled"
        answer, rows_on_resuming = await answered(self.caller)
        self._check_outcome(answer, self.result)
        assert rows_on_resuming == [self.final] * 3

    def _check_outcome(self, answer, result):
        if self.fate == "commit":
            assert answer == result
        elif self.fate == "closed":
            assert is_closure(answer, self.reason)
        else:
            assert isinstance(answer, Rejected if self.fate == "rejected" else StorageError)

    def check_at_end(self):
        stored = [self.after] if self.fate == "commit" else []
        undone = [self.after, BEFORE] if self.optimistic else []
        assert self.witness.shown == (stored or undone)
        assert self.witness.committed == self.witness.stored == stored
        assert self.witness.statuses == ["error"]
        assert self.rows.status == "error"
        assert is_closure(self.rows.error, self.reason)
        assert dict(self.rows) == self.final
        assert not any(map(self.rows.is_pending, [1, 2, 3, "late"]))


async def test_a_write_meets_closure(closer, reason, cell, other):
    async with gated() as (db, gates, tool):
        sides = [Side(db, tool, "first", cell, reason), Side(db, tool, "second", other, reason)]
        sides.sort(key=lambda side: PHASES.index(side.phase))
        await asyncio.gather(*(side.rows.replace(BEFORE.values()) for side in sides))
        for side in sides:
            if side.ending == "abort":
                tool.abort_writes(side.name)
        gates.hold("catch-up")  # one could bring in a commit that is still leaving SQLite
        await gates.quiet()
        ahead = None
        for side in sides:
            if side.phase in IN_SQLITE | IN_QUEUE:
                gates.hold("commit")
            if side.phase in IN_QUEUE and not gates.find("commit"):
                ahead = asyncio.create_task(outcome(db.collection("ahead").clear()))
                await gates.arrival("commit")
            await side.reach_phase(gates)

        await closer.close(db)
        closed = asyncio.create_task(db.wait_closed())
        await gates.quiet()
        for side in sides:
            side.check_at_closure()
        if gates.find("commit"):
            assert not closed.done()
            assert not (closer.request and closer.request.done())

        gates.open()
        await answered(closed, "wait_closed()")
        if ahead is not None:
            await answered(ahead)
        for side in sides:
            await side.check_answer()
        await closer.finish(db, tool, **{side.name: side.final for side in sides})
        for side in sides:
            side.check_at_end()

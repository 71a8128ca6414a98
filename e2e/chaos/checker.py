"""Decides whether a recorded history could have come from a correct database.

The logs in the rows give the order of the writes to each. With the order of versions and the
order in time, that makes a graph, which must have no cycle. Running the operations one by one in
the graph's order, on plain dicts, must then give every row that anyone saw. This file knows nothing
of localsync.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from e2e.chaos.history import ACCOUNTS, OPENING_BALANCE, WORKERS

SNAPSHOTS = {"look", "glance", "final", "plain", "stored", "upgrade"}
MAY_LAG = {"glance", "final"}


@dataclass
class Op:
    id: str
    kind: str
    began: int
    ended: float = math.inf
    outcome: str = "unknown"
    gains: dict = field(default_factory=dict)
    """The accounts that it writes, and what it adds to each."""
    seen: dict = field(default_factory=dict)
    life: str | None = None
    version: int | None = None
    """The version of its connection, or the one that an upgrade started from."""
    after: str | None = None
    """The last operation that its connection had finished."""
    to: int | None = None
    last: bool = False
    found: bool = True
    integrity: str = "ok"
    why: str = ""

    @property
    def writes(self):
        return [self.id] if self.kind == "note" else list(self.gains)

    def log(self, key):
        """The writes to a row that it saw; None if it did not look there."""
        if key in self.seen or self.kind in SNAPSHOTS:
            return row["log"] if (row := self.seen.get(key)) else []
        return None


def operations(events):
    ops = {}
    for time, facts in enumerate(map(dict, events)):
        event = facts.pop("event")
        assert event not in ("crash", "wedged"), f"{event}: {facts['why']}"
        if event == "begin":
            ops[facts["id"]] = Op(**facts, began=time)
        elif event in ("done", "failed"):
            vars(ops[facts["id"]]).update(facts, ended=time, outcome=event)
    return ops


def check(events):
    """Fail on an assertion that names the fault, or give the number of lives."""
    ops, lives = operations(events), defaultdict(list)
    for op in ops.values():
        assert op.integrity == "ok", f"damaged file: {op.integrity}"
        if op.life is not None:
            lives[op.life].append(op)
    for done in lives.values():
        _check_life(ops, done)
    _check_deletes(lives, [op for op in ops.values() if op.kind == "delete"])
    _check_convergence([op for op in ops.values() if op.outcome == "done"])
    return len(lives)


def _check_life(ops, done):
    orders = _write_orders(done)
    stored = {id: ops.get(id) for order in orders.values() for id in order}
    for key, order in orders.items():
        assert len(set(order)) == len(order), f"repeated write: {key} has {order}"
        for id in order:
            assert stored[id] and key in stored[id].writes, f"invented write: {id} in {key}"
            assert stored[id].outcome != "failed", f"failed write stored: {id} in {key}"
    for op, write in itertools.product(done, stored.values()):
        has = {write.id in log for key in write.writes if (log := op.log(key)) is not None}
        assert has != {True, False}, f"torn transaction: {op.id} saw part of {write.id}"
        if write.ended < op.began and op.kind not in MAY_LAG:
            assert False not in has, f"lost write: {op.id} did not see {write.id}"
    everything = {op.id: op for op in done} | stored
    rows = {}
    for id in _serial_order(everything, done, orders):
        _replay(everything[id], rows)


def _write_orders(done):
    """The longest log of each row. Every other that was seen must be a beginning of it."""
    orders = defaultdict(list)
    for op in done:
        for key in {*op.seen, *op.writes}:
            log = (op.log(key) or []) + [op.id] * (key in op.writes)
            short, orders[key] = sorted([log, orders[key]], key=len)
            assert orders[key][: len(short)] == short, f"lost write: {key} forks at {op.id}"
    return orders


def _serial_order(everything, done, orders):
    graph = TopologicalSorter(dict.fromkeys(everything, ()))
    for key, order in orders.items():
        # A killed write may be known from one row, though nobody looked at its other row again.
        unseen = [id for id, op in everything.items() if key in op.writes and id not in order]
        next_writes = [*([id] for id in order), unseen]
        for earlier, later in zip(order, next_writes[1:], strict=True):
            for id in later:
                graph.add(id, earlier)
        for op in done:
            if (log := op.log(key)) is not None and key not in op.writes:
                graph.add(op.id, *log[-1:])
                for id in next_writes[len(log)]:
                    graph.add(id, op.id)
    upgrades = [op for op in everything.values() if op.kind == "upgrade"]
    for upgrade, op in itertools.product(upgrades, everything.values()):
        if op is not upgrade and op.version is not None:
            earlier, later = (op, upgrade) if op.version < upgrade.to else (upgrade, op)
            graph.add(later.id, earlier.id)
    times = sorted({time for op in everything.values() for time in (op.began, op.ended)})
    for earlier, later in itertools.pairwise(times):
        graph.add(later, earlier)
    for op in everything.values():
        graph.add(op.ended, op.id)
        graph.add(op.id, *[op.began] * (op.kind not in MAY_LAG), *filter(None, [op.after]))
    try:
        return [node for node in graph.static_order() if node in everything]
    except CycleError as error:
        raise AssertionError(f"no serial order: a cycle through {error.args[1]}") from None


def _replay(op, rows):
    if op.outcome == "done":
        expected = rows if op.kind in SNAPSHOTS else {key: rows.get(key) for key in op.seen}
        assert op.seen == expected, f"wrong rows: {op.id} saw {op.seen}, not {expected}"
    version = rows["a1"]["version"] if rows else 0
    assert op.version in (None, version), f"wrong version: {op.id} ran on version {version}"
    if op.kind == "note":
        rows[op.id] = {"id": op.id, "last": op.last, "log": [op.id]}
    if op.kind == "upgrade":
        assert op.to > version, f"wrong version: {op.id} upgraded to {op.to} again"
        for key in ACCOUNTS:
            row = rows.get(key, {"id": key, "balance": OPENING_BALANCE, "log": []})
            rows[key] = {**row, "version": op.to}
    for key, gain in op.gains.items():
        row = rows[key]
        rows[key] = {**row, "balance": row["balance"] + gain, "log": [*row["log"], op.id]}


def _check_deletes(lives, deletes):
    """Lives follow one another, each ended by a delete of its own, and outlast no delete."""
    spans = sorted(
        (min(op.ended for op in done), max(op.began for op in done), life)
        for life, done in lives.items()
    )
    for (born, alive, life), delete in itertools.product(spans, deletes):
        assert not born < delete.began < delete.ended < alive, f"{life} survived {delete.id}"
    unused = sorted((op for op in deletes if op.found), key=lambda op: op.ended)
    for (_, alive, life), (born, _, following) in itertools.pairwise(spans):
        assert alive < born, f"two databases at once: {life} and {following}"
        cause = next((op for op in unused if op.began < born and op.ended > alive), None)
        assert cause, f"lost database: no delete ended {life}"
        unused.remove(cause)


def _check_convergence(done):
    [stored] = [op.seen for op in done if op.kind == "stored"]
    views = [op.seen for op in done if op.kind == "final"]
    assert views == [stored] * WORKERS, "no convergence: a survivor's rows are not the file's"

"""Decides whether a recorded history could have come from a correct database.

The logs in the rows give the order of the writes to each. With the order of versions and the
order in time, that makes a graph, which must have no cycle. Running the operations one by one in
the graph's order, on plain dicts, must then give every row that anyone saw.

The graph leaves open the order of some writes to different rows. So a unique value is judged by
what must come before what: a fault is one that every order has. This file knows nothing of
localsync.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from e2e.chaos.history import ACCOUNTS, WORKERS, new_account

SNAPSHOTS = {"look", "glance", "final", "plain", "stored", "upgrade"}
MAY_LAG = {"glance", "final"}
SHOW_THE_NEW_BADGE = {"claim", "release"}


@dataclass
class Op:
    id: str
    kind: str
    began: int
    ended: float = math.inf
    ran: float = math.inf
    """When an upgrade's function was running, and so no delete was."""
    outcome: str = "unknown"
    gains: dict = field(default_factory=dict)
    """The accounts that it writes, and what it adds to each."""
    badges: dict = field(default_factory=dict)
    """The badge, or None, that it gives to each of those."""
    holder: str | None = None
    """The account that a unique rule named in refusing it."""
    seen: dict = field(default_factory=dict)
    life: str | None = None
    version: int | None = None
    """The version of its connection, or the one that an upgrade started from."""
    after: str | None = None
    """The last operation that its connection had finished."""
    client: str = "asyncio"
    database: str | None = None
    """Names the object that a blocking call was made on."""
    forked_amid: str | None = None
    """In a forked child, what other threads were in: "nothing", "calls" or "a transaction"."""
    to: int | None = None
    last: bool = False
    found: bool = True
    integrity: str = "ok"
    why: str = ""

    @property
    def writes(self):
        if self.outcome == "failed":
            return []
        return [self.id] if self.kind == "note" else list(self.gains)

    def log(self, key):
        """The writes to a row that it saw; None if it did not look there."""
        if key in self.seen or self.kind in SNAPSHOTS:
            return row["log"] if (row := self.seen.get(key)) else []
        return None


@dataclass
class Tenure:
    """The time for which an account held a badge, between two nodes of the graph."""

    key: str
    badge: str
    start: str
    end: object = None


def operations(events):
    ops = {}
    for time, facts in enumerate(map(dict, events)):
        event = facts.pop("event")
        assert event not in ("crash", "wedged"), f"{event}: {facts['why']}"
        if event == "begin":
            ops[facts["id"]] = Op(**facts, began=time)
        elif event == "running":
            ops[facts["id"]].ran = time
        elif event in ("done", "failed"):
            vars(ops[facts["id"]]).update(facts, ended=time, outcome=event)
    return ops


def check(events):
    """Fail on an assertion that names the fault, or give the number of lives."""
    ops, lives = operations(events), defaultdict(list)
    for op in ops.values():
        assert op.integrity == "ok", f"damaged file: {op.integrity}"
        _check_fork(op)
        _check_one_holder(op)
        if op.life is not None:
            lives[op.life].append(op)
    killed = [op for op in ops.values() if op.outcome == "unknown"]
    for answered in lives.values():
        _check_life(ops, answered, killed)
    _check_deletes(ops, lives)
    _check_convergence([op for op in ops.values() if op.outcome == "done"])
    return len(lives)


def _check_fork(op):
    if op.why == "WrongContextError":
        assert op.forked_amid not in (None, "nothing"), f"needless fork error: {op.id}"
    elif op.forked_amid == "a transaction":
        assert op.outcome == "unknown", f"unguarded fork: {op.id} was let in"


def _check_one_holder(op):
    held = [(ACCOUNTS[key], row["badge"]) for key, row in op.seen.items() if row.get("badge")]
    assert len(set(held)) == len(held), f"two holders: {op.id} saw {held}"


def _check_life(ops, answered, killed):
    done = [op for op in answered if op.outcome == "done"]
    orders = _write_orders(done)
    stored = {id: ops.get(id) for order in orders.values() for id in order}
    for key, order in orders.items():
        assert len(set(order)) == len(order), f"repeated write: {key} has {order}"
        for id in order:
            assert stored[id], f"invented write: {id} in {key}"
            assert stored[id].outcome != "failed", f"failed write stored: {id} in {key}"
            assert key in stored[id].writes, f"invented write: {id} in {key}"
    for op, write in itertools.product(done, stored.values()):
        has = {write.id in log for key in write.writes if (log := op.log(key)) is not None}
        assert has != {True, False}, f"torn transaction: {op.id} saw part of {write.id}"
        if write.ended < op.began and op.kind not in MAY_LAG:
            assert False not in has, f"lost write: {op.id} did not see {write.id}"
    everything = {op.id: op for op in answered} | stored
    graph, rows = _graph(everything, done, orders), {}
    for node in graph.order():
        if node in everything and everything[node].outcome != "failed":
            _replay(everything[node], rows)
    # A killed write may have been stored after the last sight of a row, just before a delete.
    unseen = [(key, op) for op in killed for key in op.badges if op.id not in orders[key]]
    tenures = list(_tenures(everything, orders, {key for key, _ in unseen}))
    _check_one_winner(tenures, graph)
    for op in answered:
        if op.holder:
            _check_refusal(op, tenures, unseen, graph)


def _write_orders(done):
    """The longest log of each row. Every other that was seen must be a beginning of it."""
    orders = defaultdict(list)
    for op in done:
        for key in {*op.seen, *op.writes}:
            log = (op.log(key) or []) + [op.id] * (key in op.writes)
            short, orders[key] = sorted([log, orders[key]], key=len)
            assert orders[key][: len(short)] == short, f"lost write: {key} forks at {op.id}"
    return orders


class Graph:
    def __init__(self):
        self._earlier = defaultdict(list)
        self._bits, self._ancestors = {}, {}

    def add(self, node, *earlier):
        self._earlier[node] += earlier

    def order(self):
        """One order that the graph allows. After this, `precedes` can answer."""
        try:
            nodes = list(TopologicalSorter(self._earlier).static_order())
        except CycleError as error:
            raise AssertionError(f"no serial order: a cycle through {error.args[1]}") from None
        for place, node in enumerate(nodes):
            self._bits[node], self._ancestors[node] = 1 << place, 0
            for earlier in self._earlier[node]:
                self._ancestors[node] |= self._ancestors[earlier] | self._bits[earlier]
        return nodes

    def precedes(self, one, other):
        """Whether it does in every order."""
        return bool(self._ancestors[other] & self._bits[one])


def _last_sight(key):
    """A node that follows every operation which is known to have met the row."""
    return ("last sight", key)


def _graph(everything, done, orders):
    graph = Graph()
    for key in ACCOUNTS:
        graph.add(_last_sight(key), *(op.id for op in done if op.log(key) is not None))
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
    return graph


def _replay(op, rows):
    if op.outcome == "done":
        expected = rows if op.kind in SNAPSHOTS else {key: rows.get(key) for key in op.seen}
        if op.kind in SHOW_THE_NEW_BADGE:
            expected = {key: {**rows[key], "badge": badge} for key, badge in op.badges.items()}
        assert op.seen == expected, f"wrong rows: {op.id} saw {op.seen}, not {expected}"
    version = rows["a1"]["version"] if rows else 0
    assert op.version in (None, version), f"wrong version: {op.id} ran on version {version}"
    if op.kind == "note":
        rows[op.id] = {"id": op.id, "last": op.last, "log": [op.id]}
    if op.kind == "upgrade":
        assert op.to > version, f"wrong version: {op.id} upgraded to {op.to} again"
        for key in ACCOUNTS:
            rows[key] = {**rows.get(key, new_account(key)), "version": op.to}
    for key, gain in op.gains.items():
        row = rows[key]
        rows[key] = {**row, "balance": row["balance"] + gain, "log": [*row["log"], op.id]}
    for key, badge in op.badges.items():
        rows[key] = {**rows[key], "badge": badge}


def _tenures(everything, orders, in_doubt):
    for key in ACCOUNTS:
        held = None
        for op in (everything[id] for id in orders[key]):
            if key in op.badges and op.badges[key] != (held and held.badge):
                if held:
                    yield replace(held, end=op.id)
                held = op.badges[key] and Tenure(key, op.badges[key], start=op.id)
        if held:
            yield replace(held, end=_last_sight(key) if key in in_doubt else None)


def _check_one_winner(tenures, graph):
    """Whether or not anyone looked, one of two holders must have let go before the other began."""

    def outlasts(tenure, node):
        return tenure.end is None or graph.precedes(node, tenure.end)

    for one, other in itertools.combinations(tenures, 2):
        if (ACCOUNTS[one.key], one.badge) == (ACCOUNTS[other.key], other.badge):
            overlap = outlasts(one, other.start) and outlasts(other, one.start)
            assert not overlap, f"two winners: {one} and {other}"


def _check_refusal(op, tenures, unseen, graph):
    """The account that it names could have held one of its badges at some time in the call."""
    wanted = set(op.badges.values()) - {None}
    is_rival = op.holder not in op.badges and ACCOUNTS[op.holder] in map(ACCOUNTS.get, op.badges)
    held = any(
        not graph.precedes(op.id, tenure.start)
        and not (tenure.end and graph.precedes(tenure.end, op.id))
        for tenure in tenures
        if tenure.key == op.holder and tenure.badge in wanted
    )
    held_unseen = any(
        write.began < op.ended and not graph.precedes(op.id, _last_sight(key))
        for key, write in unseen
        if key == op.holder and write.badges[key] in wanted
    )
    assert is_rival and (held or held_unseen), f"unjust refusal: {op.id} blamed {op.holder}"


def _check_deletes(ops, lives):
    """Lives follow one another, each ended by a delete of its own, and outlast no delete."""
    deletes = [op for op in ops.values() if op.kind == "delete"]
    # A blocking call holds no delete up once it has committed, so it may end in a later life.
    spans = sorted(
        (min(ops[life].ran, *(op.ended for op in done)), max(op.began for op in done), life)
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

"""Two connections and a plain tool, against a dict.

Catch-ups are held, so each connection stays as stale as its last write or refresh left it.
"""

import asyncio
import itertools
from contextlib import AsyncExitStack, suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import localsync
from localsync import DuplicateKeyError, KeyNotFoundError
from tests.gates import Witness, answered, gated, outcome

keys, numbers, sides = st.integers(0, 2), st.integers(0, 3), st.integers(0, 1)
simple = st.tuples(
    st.sampled_from(["insert", "put", "add", "upsert", "delete", "discard", "total"]), keys, numbers
)
writes = st.one_of(
    simple,
    simple,
    st.tuples(st.just("replace"), st.sets(keys), numbers),
    st.tuples(st.just("transaction"), st.lists(simple, max_size=3), st.booleans()),
)
names = itertools.count()


class Abandoned(Exception):
    pass


def apply(model, kind, target, n):
    """The rows, as key -> n, after a write. It raises what the write should."""
    if kind == "transaction":
        for inner in target:
            with suppress(KeyNotFoundError):
                model = apply(model, *inner)
        if n:
            raise Abandoned
        return model
    if kind == "replace":
        return dict.fromkeys(target, n)
    if kind == "insert" and target in model:
        raise DuplicateKeyError
    if kind in ("add", "delete") and target not in model:
        raise KeyNotFoundError
    if kind in ("delete", "discard"):
        return {key: value for key, value in model.items() if key != target}
    base = {"add": model.get(target), "upsert": model.get(target, 0), "total": sum(model.values())}
    return model | {target: base.get(kind, 0) + n}


def call(db, rows, kind, target, n):
    def add(row):
        row["n"] += n

    def several():
        for inner in target:
            with suppress(KeyNotFoundError):
                call(db, rows, *inner)
        if n:
            raise Abandoned

    def total():
        rows.put({"id": target, "n": n + sum(rows.get(key, {"n": 0})["n"] for key in range(3))})

    return {
        "insert": lambda: rows.insert({"id": target, "n": n}),
        "put": lambda: rows.put({"id": target, "n": n}),
        "add": lambda: rows.update(target, add),
        "upsert": lambda: rows.update(target, add, default={"n": 0}),
        "delete": lambda: rows.delete(target),
        "discard": lambda: rows.delete(target, missing_ok=True),
        "total": lambda: db.transaction(total),
        "replace": lambda: rows.replace({"id": key, "n": n} for key in target),
        "transaction": lambda: db.transaction(several),
    }[kind]()


def as_rows(model):
    return {key: {"id": key, "n": n} for key, n in model.items()}


class TwoConnections(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.stack = asyncio.Runner(), AsyncExitStack()
        self.model, self.believed = {}, [{}, {}]

    @initialize(mode=st.sampled_from(["eager", "on-demand"]))
    def connect(self, mode):
        async def connect():
            enter, name = self.stack.enter_async_context, f"app{next(names)}"
            first, gates, self.tool = await enter(gated(name))
            self.dbs = [first, await enter(localsync.connect(name, durability="normal"))]
            self.stack.callback(gates.open)
            gates.hold("catch-up")
            self.rows = [await first.collection("rows")]
            self.rows.append(await self.dbs[1].collection("rows", mode=mode))
            self.lives = [await enter(rows.live()) for rows in self.rows]
            self.witness = Witness(self.rows[0], {})

        self.runner.run(connect())

    @rule(side=sides, burst=st.lists(writes, min_size=1, max_size=4))
    def write(self, side, burst):
        async def run():
            started = [call(self.dbs[side], self.rows[side], *write) for write in burst]
            return await answered(asyncio.gather(*map(outcome, started)))

        for write, result in zip(burst, self.runner.run(run()), strict=True):
            try:
                self.model = apply(self.model, *write)
            except (DuplicateKeyError, KeyNotFoundError, Abandoned) as error:
                assert type(result) is type(error)
            else:
                has_row = write[0] in ("insert", "put", "add", "upsert")
                assert result == (as_rows(self.model)[write[1]] if has_row else None)
        self.believed[side] = self.model

    @rule(side=sides)
    def refresh(self, side):
        self.runner.run(self.dbs[side].refresh())
        self.believed[side] = self.model

    @rule(key=keys, n=numbers)
    def write_with_a_plain_tool(self, key, n):
        self.tool.put("rows", {"id": key, "n": n})
        self.model = self.model | {key: n}

    @invariant()
    def all_agree_with_the_model(self):
        assert self.tool.raw_table("rows") == as_rows(self.model)
        for live, believed in zip(self.lives, self.believed, strict=True):
            assert {row["id"]: row for row in live.rows} == as_rows(believed)
        folded = [[{}, *history][-1] for history in (self.witness.shown, self.witness.committed)]
        assert [dict(self.rows[0]), *folded] == [as_rows(self.believed[0])] * 3

    def teardown(self):
        with self.runner:
            self.runner.run(self.stack.aclose())


def test_views_events_and_the_table_agree_with_a_dict():
    run_state_machine_as_test(
        TwoConnections, settings=settings(max_examples=60, stateful_step_count=20)
    )

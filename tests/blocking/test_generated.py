"""Generated queries and writes on blocking collections, against the naive model."""

import random
from contextlib import suppress

from localsync import blocking
from tests.blocking.support import Undo
from tests.query import build, model
from tests.query.grammar import Grammar
from tests.query.history import agree
from tests.query.test_generated import tiny_sizes


class History:
    def __init__(self, draw, db, other):
        self.draw, self.db, self.log = draw, db, []
        stores = draw.stores.values()
        self.tables = {store.name: {} for store in stores}
        self.defaults = {store.name: store.defaults for store in stores}
        self.theirs = {store.name: other.collection(store.name, key=store.key) for store in stores}
        """Another connection's, which has no schemas."""
        self.ours = {each.name: db.collection(each.name, **build.options(each)) for each in stores}

    def play(self, steps):
        for store in self.draw.stores.values():
            self.perform(("put", store.name, self.draw.filling(store)), self.theirs)
        for _ in range(steps):
            self.draw.pick([self.write, self.foreign, self.replace, self.transaction])()
            self.read()
            self.read()
        for name, rows in self.tables.items():
            assert set(self.ours[name]) == set(rows)

    def perform(self, action, collections=None):
        self.log.append(action)
        expected = model.perform(action, self.tables, self.defaults)
        agree(build.perform(action, collections or self.ours), expected, action)

    def read(self):
        self.perform(self.draw.read(self.tables))
        self.perform(("all", self.draw.pipeline(self.tables)))

    def write(self):
        self.perform(self.draw.write(self.tables))

    def foreign(self):
        self.perform(self.draw.change(), self.theirs)

    def replace(self):
        store = self.draw.pick(list(self.draw.stores.values()))
        self.perform(("replace", store.name, self.draw.filling(store)))

    def transaction(self, depth=2):
        before = {name: dict(rows) for name, rows in self.tables.items()}
        steps = [self.write, self.write, self.read, self.replace]
        steps += [lambda: self.transaction(depth - 1)] * depth
        self.log.append("begin")
        with suppress(Undo), self.db.transaction():
            self.draw.some(lambda: self.draw.pick(steps)(), 1, 4)
            if self.draw.chance(0.3):
                self.log.append("undo")
                self.tables = before
                raise Undo
        self.log.append("end")


def pytest_generate_tests(metafunc):
    seeds = 1000 if metafunc.config.getoption("--stress") else 20
    metafunc.parametrize("first_seed", range(0, seeds, 10))


def test_queries_and_writes_equal_the_model(first_seed):
    for seed in range(first_seed, first_seed + 10):
        draw = Grammar(random.Random(f"blocking {seed}"), ["on-demand"])
        with (
            tiny_sizes(seed),
            blocking.connect(f"app-{seed}", durability="normal") as db,
            blocking.connect(f"app-{seed}", durability="normal") as other,
        ):
            history = History(draw, db, other)
            try:
                history.play(steps=10)
            except Exception as error:
                lines = [f"seed {seed}", *draw.stores.values(), *history.log]
                error.add_note("\n".join(map(str, lines)))
                raise

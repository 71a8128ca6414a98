"""Seeded histories of two connections and a plain tool, against a model made of plain dicts.

Each turn makes a write, decides a handler, opens a live query or a listener, or lets one storage
step go on. At the end the model replays the writes in the order of their commits: each caller must
have got the model's outcome, and the file must have passed through the model's states.
"""

import asyncio
import copy
import random
from contextlib import AsyncExitStack, suppress

import localsync
from localsync import F
from localsync._storage.commit import Stale
from tests.gates import HeldHandler, Rejected, answered, gated, outcome

STORES = ("a", "b")
KEYS = range(6)
FILLER = range(100, 130)  # enough rows for a live query with a limit to hold only some
TURNS = 70


class ModelStore(dict):
    """The writes of a collection, on a dict."""

    def put(self, row):
        self[row["id"]] = row
        return row

    def put_many(self, rows):
        for row in rows:
            self.put(row)

    def insert(self, row):
        if row["id"] in self:
            raise localsync.DuplicateKeyError("taken")
        return self.put(row)

    def update(self, key, edit):
        if key not in self:
            raise localsync.KeyNotFoundError("absent")
        row = dict(self[key])
        if callable(edit):
            edit(row)
        else:
            row |= edit
        return self.put(row)

    def delete(self, key):
        if self.pop(key, None) is None:
            raise localsync.KeyNotFoundError("absent")

    def replace(self, rows):
        self.clear()
        self.put_many(rows)


# Writes, as functions of the stores: the model's or a connection's


def some_row(rng, key=None):
    return {"id": rng.choice(KEYS) if key is None else key, "n": rng.randrange(10)}


def single_write(rng):
    name, row = rng.choice(STORES), some_row(rng)
    many = [some_row(rng, key) for key in rng.sample([*KEYS, *FILLER], rng.choice([0, 3, 25]))]
    method, *args = rng.choices(
        [
            ("put", row),
            ("insert", row),
            ("update", row["id"], {"n": row["n"]}),
            ("update", row["id"], lambda draft: draft.update(n=(draft["n"] + 1) % 10)),
            ("delete", row["id"]),
            ("put_many", many),
            ("replace", many),
        ],
        weights=[3, 2, 2, 5, 2, 2, 0.5],
    )[0]
    return lambda stores: getattr(stores[name], method)(*args)


def transaction_step(rng, may_scan, depth):
    """A function of the stores, a way to nest, and a list for what it sees."""
    name, other, key = rng.choice(STORES), rng.choice(STORES), rng.choice(KEYS)
    write = single_write(rng)
    inner = [transaction_step(rng, may_scan, depth + 1) for _ in range(2 - depth)]
    undo = rng.random() < 0.5

    def plain(stores, nest, seen):
        write(stores)

    def caught(stores, nest, seen):
        with suppress(localsync.DuplicateKeyError, localsync.KeyNotFoundError):
            write(stores)

    def follow(stores, nest, seen):
        row = stores[name].get(key)
        seen.append(row)
        if row is not None and row["n"] % 2:
            stores[other].put({"id": row["n"] % len(KEYS), "n": key})

    def scan(stores, nest, seen):
        seen.append(sum(row["n"] for row in stores[name].values()))
        stores[other].put({"id": key, "n": seen[-1] % 10})

    def nested(stores, nest, seen):
        def body():
            for step in inner:
                step(stores, nest, seen)
            if undo:
                raise Rejected

        with suppress(Rejected):
            nest(body)

    return rng.choice([plain, caught, follow, nested, scan if name in may_scan else follow])


def run_steps(steps, stores, nest):
    for store in stores.values():
        store.get(-1)  # so that it keeps call order in all of them, whatever it goes on to do
    seen = []
    for step in steps:
        step(stores, nest, seen)
    return seen


def undone_on_error(stores, function):
    before = copy.deepcopy(stores)
    try:
        return function()
    except Exception:
        for name, store in stores.items():
            store.replace(before[name].values())
        raise


# Queries, each with its model


def ranked(rows):
    return sorted(rows.values(), key=lambda row: (row["n"], row["id"]))


def some_query(rng):
    name, n = rng.choice(STORES), rng.randrange(10)
    return rng.choice(
        [
            (
                lambda s: s[name].where(F.n == n).order_by(F.n),
                lambda s: [row for row in ranked(s[name]) if row["n"] == n],
            ),
            (
                lambda s: s[name].where(F.n >= n).order_by(F.n).limit(2),
                lambda s: [row for row in ranked(s[name]) if row["n"] >= n][:2],
            ),
            (
                lambda s: s["a"].join(s["b"], on=F.a.n == F.b.id).agg(pairs=localsync.count()),
                lambda s: [{"pairs": sum(row["n"] in s["b"] for row in s["a"].values())}],
            ),
        ]
    )


class Fold:
    """What a listener's changes add up to. After a reset it knows only what it hears."""

    def __init__(self, collection, rows, **options):
        self.rows, self.is_whole = dict(rows), True
        self.stop = collection.subscribe(self.hear, **options)

    def hear(self, changes):
        for change in changes:
            if change.kind == "reset":
                self.rows, self.is_whole = {}, False
            else:
                self.rows[change.key] = change.row

    def check(self, rows):
        keys = self.rows.keys() | rows.keys() if self.is_whole else self.rows
        assert {key: self.rows.get(key) for key in keys} == {key: rows.get(key) for key in keys}


class Client:
    """One connection, with all that is open on it."""

    def __init__(self, db, rng):
        self.db = db
        modes = {name: rng.choice(["eager", "on-demand"]) for name in STORES}
        self.eager = [name for name in STORES if modes[name] == "eager"]
        self.stores = {
            name: db.collection(name, mode=modes[name], indexes=rng.choice([[], [F.n]]))
            for name in STORES
        }
        self.pending, self.lives, self.folds, self.committed_folds = [], [], [], []
        self.last_commit = []
        """The writes that its latest commit decided."""

    def check_view(self):
        """At any moment, listeners and live queries agree with the eager rows."""
        if any(self.stores[name].status != "ready" for name in self.eager):
            return
        rows = {name: dict(self.stores[name]) for name in self.eager}
        for name, fold in self.folds:
            if name in rows:
                fold.check(rows[name])
        if len(rows) == len(STORES):
            for live, model in self.lives:
                assert live.rows == model(rows)

    def check_at_rest(self, stored):
        for name in self.eager:
            assert dict(self.stores[name]) == stored[name]
        for name, fold in self.folds + self.committed_folds:
            fold.check(stored[name])
        for live, model in self.lives:
            assert live.rows == model(stored)


class History:
    def __init__(self, rng, gates, tool, clients, stack):
        self.rng, self.gates, self.tool, self.clients, self.stack = rng, gates, tool, clients, stack
        self.first_state = self.stored()
        self.commits = [(client.last_commit, self.first_state) for client in clients]
        """For each, its writes and the state of the file after it."""
        self.handlers, self.tasks = [], []
        self.lock_holder = None

    def stored(self):
        return {name: self.tool.raw_table(name) for name in STORES}

    # Turns

    async def write(self, client):
        write = single_write(self.rng)
        client.pending.append((write(client.stores), write, None))

    async def burst(self, client):
        """Inserts and puts in a row, which can share one prediction."""
        name = self.rng.choice(STORES)
        for key in self.rng.choices([*KEYS, *range(6, 12)], k=self.rng.randint(2, 5)):
            method, row = self.rng.choice(["insert", "put"]), some_row(self.rng, key)

            def write(stores, method=method, row=row):
                return getattr(stores[name], method)(row)

            client.pending.append((write(client.stores), write, None))

    async def transaction(self, client):
        steps = [transaction_step(self.rng, client.eager, 0) for _ in range(self.rng.randint(1, 3))]
        handler = HeldHandler() if self.rng.random() < 0.5 else None
        if handler is not None:
            self.handlers.append(handler)
        db = client.db
        write = db.transaction(
            lambda: run_steps(steps, client.stores, db.transaction), on_write=handler
        )

        def model(stores):
            return run_steps(steps, stores, lambda body: undone_on_error(stores, body))

        client.pending.append((write, model, handler))

    async def decide(self, client):
        if self.handlers:
            handler = self.handlers.pop(self.rng.randrange(len(self.handlers)))
            handler.end(approve=self.rng.random() < 0.6)

    async def tool_write(self, client):
        if self.lock_holder is None:
            name, row = self.rng.choice(STORES), some_row(self.rng)
            self.tool.put(name, row)
            self.commits.append(([(None, lambda s: s[name].put(row), None)], self.stored()))

    async def open_live(self, client):
        build, model = some_query(self.rng)

        async def open_it():
            live = await self.stack.enter_async_context(build(client.stores).live())
            client.lives.append((live, model))

        self.tasks.append(asyncio.create_task(open_it()))

    async def read(self, client):
        store = client.stores[self.rng.choice(STORES)]
        reading = self.rng.choice([client.db.refresh, lambda: store.fetch(1)])
        self.tasks.append(asyncio.create_task(reading()))

    async def storage_step(self, _=None):
        steps = [step for step in self.gates.held if self.may_go_on(step)]
        if not steps:
            return
        step = self.rng.choice(steps)
        if step.has_run:
            await step.report()
            return
        await step.run()
        if step.kind == "commit":
            client = self.client_of(step)
            self.lock_holder = client if isinstance(step.result, Stale) else None
            if self.lock_holder is None:
                client.last_commit = []
                self.commits.append((client.last_commit, self.stored()))

    def may_go_on(self, step):
        takes_the_lock = step.kind == "commit" and not step.has_run
        return not takes_the_lock or self.lock_holder in (None, self.client_of(step))

    def client_of(self, step):
        return next(c for c in self.clients if c.db._backend.handles.writer is step.worker)

    # Checks

    async def after_turn(self):
        await self.gates.quiet()
        for client in self.clients:
            client.last_commit += [entry for entry in client.pending if entry[0].done()]
            client.pending = [entry for entry in client.pending if not entry[0].done()]
            client.check_view()

    async def come_to_rest(self):
        while self.handlers:
            await self.decide(None)
        await self.after_turn()
        while self.gates.held:
            await self.storage_step()
            await self.after_turn()
        assert not any(client.pending for client in self.clients)
        self.gates.open()
        await answered(asyncio.gather(*self.tasks))
        for client in self.clients:
            await answered(asyncio.gather(*client.stores.values(), client.db.refresh()))
            client.check_at_rest(self.stored())

    def add_listeners(self):
        """At rest, so that the rows to start from are known in both modes."""
        for client in self.clients:
            for name, rows in self.stored().items():
                if self.rng.random() < 0.3:
                    client.folds.append((name, Fold(client.stores[name], rows)))
                if self.rng.random() < 0.2:
                    fold = Fold(client.stores[name], rows, committed=True)
                    client.committed_folds.append((name, fold))

    async def replay(self):
        stores = {name: ModelStore(rows) for name, rows in self.first_state.items()}
        for entries, state in self.commits:
            for write, function, handler in entries:
                got = None if write is None else await answered(outcome(write))
                was_refused = isinstance(got, Rejected | localsync.ConflictError)
                if handler is not None and (was_refused or handler.state == "not asked"):
                    continue
                try:
                    expected = undone_on_error(stores, lambda run=function: run(stores))
                except localsync.LocalSyncError as error:
                    assert type(got) is type(error)
                else:
                    assert write is None or got == expected
            assert stores == state

    async def run(self):
        turns = {
            self.write: 4,
            self.burst: 2,
            self.transaction: 4,
            self.decide: 2,
            self.tool_write: 1,
            self.open_live: 0.7,
            self.read: 0.7,
            self.storage_step: 16,
        }
        for _ in range(2):  # the first round finds the collections idle
            self.gates.hold("commit", "read", "catch-up")
            for turn in self.rng.choices(list(turns), list(turns.values()), k=TURNS):
                await turn(self.rng.choice(self.clients))
                await self.after_turn()
            await self.come_to_rest()
            self.add_listeners()
        await self.replay()


async def test_histories_are_those_of_the_model(request, folder):
    for seed in range(300 if request.config.getoption("--stress") else 15):
        try:
            await play(seed, folder / str(seed))
        except Exception as failure:
            failure.add_note(f"The seed: {seed}")
            raise


async def play(seed, directory):
    rng = random.Random(seed)
    async with gated(directory=directory) as (db, gates, tool), AsyncExitStack() as stack:
        for name in STORES:
            store = db.collection(name)
            await store.put_many(some_row(rng, key) for key in (0, 1, 2, *FILLER))
            await store.close()
        other = await localsync.connect("app", directory=directory, durability="normal")
        stack.push_async_callback(other.close)
        stack.callback(gates.open)
        await History(rng, gates, tool, [Client(db, rng), Client(other, rng)], stack).run()

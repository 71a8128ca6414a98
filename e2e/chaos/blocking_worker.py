"""A blocking program for chaos to be aimed at: threads share its database, and children inherit it.

The database reconnects by itself, so only the rows that a call saw can tell which life it was in.
"""

import fcntl
import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from e2e.chaos import moves
from e2e.chaos.history import ACCOUNTS, STORES, WORKERS, Recorder, last_words
from e2e.chaos.workers import PATIENCE
from localsync import (
    DatabaseNotFoundError,
    F,
    UniqueError,
    VersionError,
    WrongContextError,
    blocking,
)

THREADS = 2
CANNOT_OPEN = (DatabaseNotFoundError, VersionError)


class BlockingWorker:
    """In an odd slot it names a version, so that any call may make or upgrade the database, or
    find it too new. In an even one it follows whatever is there."""

    def __init__(self, slot, draw, record, folder):
        self.slot, self.draw, self.record, self.folder = slot, draw, record, folder
        self.options = {"directory": folder, "timeout": PATIENCE}
        self.durability = "full" if slot % 2 else "normal"
        self.names_version = bool(slot % 2)
        self.db, self.is_lost = None, True
        self.numbers, self.this_thread = itertools.count(), threading.local()
        self.children, self.forked_amid = [], None

    def run(self):
        while not (self.folder / "calm").exists():
            self.stay_connected()
            actions = [
                self.use_threads,
                lambda: self.fork(amid="nothing"),
                lambda: self.use_threads(meanwhile=lambda: self.fork(amid="calls")),
                self.fork_amid_a_transaction,
                lambda: self.upgrade(self.db.version + 1),
                lambda: self.use_threads(meanwhile=self.delete),
            ]
            self.draw.choices(actions, weights=[57, 10, 13, 8, 6, 6])[0]()
            self.end_children(but=1)
        self.end_children(but=0)
        (self.folder / f"calm-{self.slot}").touch()
        while not (self.folder / "still").exists():
            time.sleep(0.01)
        self.converge()

    def converge(self):
        self.names_version, self.is_lost = False, True  # an upgrade now would close the others
        self.stay_connected()
        self.transfer(self.draw)
        self.note(self.draw, last=True)
        self.stores["notes"].where(F.last == True).offset(WORKERS - 1).wait()
        self.look(self.draw, kind="final")
        self.db.close()

    # The database as a whole

    def stay_connected(self):
        while self.is_lost:
            if self.db is not None:
                self.db.close()
            try:
                with self.upgrading():
                    self.db, self.version = self.connect(create=False), None
                    if self.names_version:
                        self.db.close()
                        self.version = self.db.version
                        self.db = self.connect(version=self.version, on_upgrade=self.migrate)
                    self.stores = moves.collections(self.db)
            except CANNOT_OPEN:
                self.upgrade(1)
            else:
                self.database, self.is_lost = f"{os.getpid()}.{next(self.numbers)}", False

    def connect(self, **options):
        return blocking.connect("app", durability=self.durability, **self.options, **options)

    def upgrade(self, version):
        with self.upgrading(), suppress(VersionError):
            self.connect(version=version, on_upgrade=self.migrate).close()

    def migrate(self, upgrade):
        gains = dict.fromkeys(ACCOUNTS, 0)
        id = self.begin("upgrade", to=upgrade.new_version, gains=gains)
        self.record.add("running", id=id)
        seen = {row["id"]: row for name in STORES for row in upgrade.rows(name)}
        list(moves.migration(upgrade, seen, id))
        self.this_thread.upgrades.append(
            {"id": id, "seen": seen, "life": moves.life(seen) or id, "version": upgrade.old_version}
        )

    @contextmanager
    def upgrading(self):
        """Around any call that may run `migrate`, which cannot know when it has been committed."""
        self.this_thread.upgrades = []
        try:
            yield
        finally:
            for facts in self.this_thread.upgrades:
                self.record.add("done", **facts)

    def delete(self):
        id = self.begin("delete")
        self.record.add("done", id=id, found=blocking.delete_database("app", **self.options))

    # Threads and forks

    def use_threads(self, meanwhile=lambda: None):
        with ThreadPoolExecutor(THREADS) as pool:
            threads = [pool.submit(self.call_some, self.draw.random()) for _ in range(THREADS)]
            time.sleep(self.draw.uniform(0, 0.005))
            meanwhile()
        for thread in threads:
            thread.result()

    def fork(self, amid):
        name, seed = f"child {os.getpid()}.{next(self.numbers)}", self.draw.random()
        # The child shares this lock, by which the storm can wait for one whose parent it killed.
        with (self.folder / "children").open("a") as children:
            fcntl.flock(children, fcntl.LOCK_SH)
            if pid := os.fork():
                self.children.append(pid)
                return
            self.record, self.forked_amid = Recorder(self.folder / "history", name), amid
            with last_words(self.record, self.folder):
                self.call_some(seed)

    def fork_amid_a_transaction(self):
        def look(_):
            with self.db.transaction(), ThreadPoolExecutor(1) as pool:
                pool.submit(self.fork, amid="a transaction").result()
                return self.all_rows()

        self.perform("look", look)

    def end_children(self, but):
        while len(self.children) > but:
            pid = self.children.pop(0)
            if self.draw.random() < 0.5:
                os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)

    # Calls

    def call_some(self, seed):
        draw = random.Random(seed)
        writes = {self.note: 1, self.append: 2, self.transfer: 3, self.claim: 5, self.swap: 2}
        calls = writes | {self.get: 2, self.export: 1, self.look: 1}
        for call in draw.choices(list(calls), list(calls.values()), k=draw.randint(1, 3)):
            call(draw)

    def begin(self, kind, **facts):
        return self.record.begin(kind, client="blocking", forked_amid=self.forked_amid, **facts)

    def perform(self, kind, action, **facts):
        """Record a call, and give the rows that it saw; None if it failed.

        `action` gives those rows. If a rule may refuse it, it must `witness` some first.
        """
        id = self.begin(kind, version=self.version, database=self.database, **facts)
        self.this_thread.life = None
        try:
            with self.upgrading():
                seen = self.witness(action(id))
        except UniqueError as error:
            assert self.this_thread.life, "refused before it had read a row"
            self.record.add("failed", id=id, life=self.this_thread.life, **moves.refusal(error))
        except (*CANNOT_OPEN, WrongContextError, moves.Overdrawn) as error:
            self.record.add("failed", id=id, why=type(error).__name__)
            if isinstance(error, VersionError):
                self.is_lost = True
        else:
            self.record.add("done", id=id, life=self.this_thread.life, seen=seen)
            return seen
        return None

    def witness(self, seen):
        self.this_thread.life = moves.life(seen)
        return seen

    def transact(self, kind, move, facts):
        def action(id):
            with self.db.transaction():
                return self.witness(move(self.stores, id))

        self.perform(kind, action, **facts)

    def update(self, kind, key, edit, facts):
        def action(id):
            def witnessed_edit(row):
                self.witness({key: row})
                edit(row, id)

            return moves.unlogged(self.stores[ACCOUNTS[key]].update(key, witnessed_edit))

        self.perform(kind, action, **facts)

    def note(self, _draw, *, last=False):
        def insert(stores, id):
            stores["notes"].insert({"id": id, "last": last, "log": [id]})
            return {"a1": stores["left"]["a1"]}

        self.transact("note", insert, {"last": last})

    def append(self, draw):
        key = draw.choice(list(ACCOUNTS))
        self.update("append", key, lambda row, id: row["log"].append(id), {"gains": {key: 0}})

    def transfer(self, draw):
        self.transact("transfer", *moves.transfer(draw))

    def claim(self, draw):
        self.update(*moves.claim(draw))

    def swap(self, draw):
        if seen := self.export(draw):
            self.transact("swap", *moves.swap(seen.values()))

    def get(self, draw):
        key = draw.choice(list(ACCOUNTS))
        self.perform("get", lambda _: {key: self.stores[ACCOUNTS[key]][key]})

    def export(self, draw):
        rows = self.stores[draw.choice(["left", "right"])]
        return self.perform("export", lambda _: {row["id"]: row for row in rows.export()})

    def look(self, _draw, kind="look"):
        self.transact(kind, lambda *_: self.all_rows(), {})

    def all_rows(self):
        return {key: row for rows in self.stores.values() for key, row in rows.items()}

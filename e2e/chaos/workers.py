"""The programs that chaos is aimed at: an asyncio user of localsync, and a plain SQLite reader."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing, suppress

import localsync
from e2e.chaos import moves
from e2e.chaos.history import ACCOUNTS, STORES, WORKERS
from localsync import F

PATIENCE = 60


class Worker:
    def __init__(self, slot, draw, record, folder):
        self.slot, self.draw, self.record, self.folder = slot, draw, record, folder
        self.mode = "on-demand" if slot == 0 else "eager"
        self.options = {"directory": folder, "timeout": PATIENCE}
        self.durability = "full" if slot % 2 else "normal"
        self.db = None

    async def run(self):
        while not (self.folder / "calm").exists():
            await self.stay_connected()
            actions = [self.write_some, self.look, self.upgrade, self.delete]
            await self.draw.choices(actions, weights=[75, 19, 4, 2])[0]()
        (self.folder / f"calm-{self.slot}").touch()
        while not (self.folder / "still").exists():
            await asyncio.sleep(0.01)
        await self.converge()

    async def converge(self):
        """Write once more, and wait, with no refresh, to be shown everyone's last write."""
        await self.stay_connected()
        await self.transfer()
        await self.note(last=True)
        async with self.stores["notes"].where(F.last == True).live() as live:
            async for rows in live:
                if len(rows) == WORKERS:
                    break
        await self.look(kind="final")
        await self.db.close()

    async def stay_connected(self):
        while self.db is None or self.db.close_reason:
            try:
                await self.use(await self.connect(create=False))
            except localsync.DatabaseNotFoundError:
                await self.upgrade(version=1)

    def connect(self, **options):
        return localsync.connect("app", durability=self.durability, **self.options, **options)

    async def use(self, db):
        if self.db is not None:
            await self.db.close()
        self.db, self.latest = db, None
        self.stores = moves.collections(db, mode=self.mode)
        with suppress(localsync.ConnectionClosedError):
            self.life = (await self.stores["left"].fetch("a1"))["log"][0]

    async def perform(self, kind, action, **facts):
        """Record an operation on the open connection. `action` gives the rows that it saw."""
        id = self.record.begin(kind, version=self.db.version, after=self.latest, **facts)
        try:
            seen = await action(id)
        except (localsync.ConnectionClosedError, moves.Overdrawn) as error:
            self.record.add("failed", id=id, why=type(error).__name__)
        except localsync.UniqueError as error:
            self.record.add("failed", id=id, life=self.life, **moves.refusal(error))
        else:
            self.record.add("done", id=id, life=self.life, seen=seen)
            self.latest = id

    async def write_some(self):
        kinds = [self.note, self.append, self.transfer, self.claim, self.swap]
        writes = self.draw.choices(kinds, [1, 2, 3, 3, 1], k=3)
        await asyncio.gather(*(write() for write in writes[: self.draw.randint(1, 3)]))

    async def note(self, *, last=False):
        async def insert(id):
            await self.stores["notes"].insert({"id": id, "last": last, "log": [id]})
            return {}

        await self.perform("note", insert, last=last)

    async def append(self):
        key = self.draw.choice(list(ACCOUNTS))

        async def update(id):
            row = await self.stores[ACCOUNTS[key]].update(key, lambda row: row["log"].append(id))
            return moves.unlogged(row)

        await self.perform("append", update, gains={key: 0})

    async def transfer(self):
        await self.transact("transfer", *moves.transfer(self.draw))

    async def claim(self):
        kind, key, edit, facts = moves.claim(self.draw)

        async def update(id):
            row = await self.stores[ACCOUNTS[key]].update(key, lambda row: edit(row, id))
            return moves.unlogged(row)

        await self.perform(kind, update, **facts)

    async def swap(self):
        with suppress(localsync.ConnectionClosedError):
            rows = await self.stores[self.draw.choice(["left", "right"])].export()
            await self.transact("swap", *moves.swap(rows))

    async def transact(self, kind, move, facts):
        stores = self.stores
        await self.perform(kind, lambda id: self.db.transaction(lambda: move(stores, id)), **facts)

    async def look(self, kind=None):
        """A "glance" may lag behind other processes. A "look" refreshes first, and may not."""
        kind = kind or self.draw.choice(["look", "glance"])

        async def read(_):
            for rows in self.stores.values():
                await rows.preload()
            if kind == "look":
                await self.db.refresh()
            if self.mode == "eager":
                return {key: row for rows in self.stores.values() for key, row in rows.items()}
            return {row["id"]: row for rows in self.stores.values() for row in await rows.export()}

        if self.mode == "eager" or kind == "final":  # three exports are three moments
            await self.perform(kind, read)

    async def upgrade(self, version=None):
        version, ran = version or self.db.version + 1, {}
        id = self.record.begin("upgrade", to=version, gains=dict.fromkeys(ACCOUNTS, 0))

        async def migrate(upgrade):
            self.record.add("running", id=id)
            seen = {row["id"]: row for name in STORES for row in await upgrade.rows(name)}
            for call in moves.migration(upgrade, seen, id):
                await call
            ran.update(seen=seen, life=moves.life(seen) or id, version=upgrade.old_version)

        try:
            db = await self.connect(version=version, on_upgrade=migrate)
        except localsync.VersionError:
            self.record.add("failed", id=id, why="VersionError")
        else:
            self.record.add("done" if ran else "failed", id=id, **ran or {"why": "not needed"})
            await self.use(db)

    async def delete(self):
        id = self.record.begin("delete")
        found = await localsync.delete_database("app", **self.options)
        self.record.add("done", id=id, found=found)


def read_plainly(record, folder, kind="plain"):
    id, seen = record.begin(kind), {}
    try:
        uri = f"{(folder / 'app.sqlite3').as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as sql:
            sql.execute("BEGIN")
            for store in STORES:
                rows = sql.execute(f'SELECT key, value FROM "{store}"').fetchall()
                seen |= {key: json.loads(value) for key, value in rows}
            [(integrity,), *_] = sql.execute("PRAGMA integrity_check").fetchall()
    except sqlite3.OperationalError as error:  # there is no database just now, or it is locked
        record.add("failed", id=id, why=str(error))
    else:
        record.add("done", id=id, life=seen["a1"]["log"][0], seen=seen, integrity=integrity)


def keep_reading(draw, record, folder):
    while not (folder / "calm").exists():
        read_plainly(record, folder)
        time.sleep(draw.uniform(0, 0.1))

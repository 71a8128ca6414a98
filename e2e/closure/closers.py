"""The four ways in which a connection closes. Another process asks for upgrades and deletes."""

import asyncio

from tests.gates import answered, outcome

REASONS = ["explicit", "upgrade", "delete", "removed"]

PRELUDE = """
async def upgrade(folder):
    found = {}

    async def look(upgrade):
        for store in await upgrade.stores():
            found[store] = {row["id"]: row for row in await upgrade.rows(store)}

    options = dict(directory=folder, version=1, on_upgrade=look, durability="normal")
    async with localsync.connect("app", **options):
        return found

async def delete(folder):
    return await localsync.delete_database("app", directory=folder)
"""


class Closer:
    def __init__(self, tab, reason):
        self._tab, self.reason = tab, reason
        self.request = None
        """The other process's upgrade or delete."""

    async def close(self, db):
        """Bring the closure about, and return as soon as the connection knows of it."""
        told = asyncio.Event()
        db.collection("lookout").on_status(lambda _: told.set())
        if self.reason == "explicit":
            db.close()
        elif self.reason == "removed":
            for file in db.path.parent.glob("app.sqlite3*"):
                file.unlink()
            await answered(outcome(db.info()))  # any use notices, sooner than the regular look
        else:
            self.request = self._tab.run(f"await {self.reason}(folder)", folder=db.path.parent)
        await answered(told.wait(), "an idle collection's wait to hear of the closure")
        assert db.close_reason == self.reason

    async def finish(self, db, tool, **expected):
        """Let the closure end, and check that these are the rows that it left in each store."""
        assert await answered(db.wait_closed(), "wait_closed()") == self.reason
        if self.reason == "upgrade":
            found = await answered(self.request, "the upgrade")
            assert {store: found[store] for store in expected} == expected
        assert {store: tool.raw_table(store) for store in expected} == expected
        if self.reason == "delete":
            assert not self.request.done()
            tool.close()
            assert await answered(self.request, "the delete") is True
            assert db.path.stat().st_size == 0

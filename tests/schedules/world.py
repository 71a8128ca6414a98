"""A small world on the real code, in which a schedule chooses every next event.

Collection `a` is loaded, and its write sets a field. Collection `b` is in its first load, and its
write inserts a row. Another program's one commit changes both, and makes the first write stale.
"""

import asyncio
from functools import partial

from localsync import StorageError
from tests.gates import HeldHandler, Rejected, Witness, answered, is_closure, outcome, raised, table

FIRST = {"id": 1}
FOREIGN_COMMIT = """
BEGIN IMMEDIATE;
UPDATE a SET value = json_set(value, '$.theirs', 1) WHERE key = 1;
INSERT INTO b VALUES (3, '{"id":3,"theirs":1}');
COMMIT;
"""


class Side:
    """A collection, its write, and what was seen of them."""

    def __init__(self, db, tool, name, fate):
        self.tool, self.name, self.fate = tool, name, fate
        self.handler = HeldHandler()
        self.rows = db.collection(name, on_write=self.handler)
        self.key = 1 if name == "a" else 2
        self.decided = False
        self.ever_stored = []

    def write(self):
        self.witness = Witness(self.rows, table(FIRST) if self.name == "a" else {}, self.tool)
        write = self.rows.update(self.key, {"mine": 1}, default={})
        self.caller = asyncio.create_task(self._resume(write))

    async def _resume(self, write):
        result = await outcome(write)
        published = [{}, *self.witness.committed][-1]
        return result, self.has_mine(self.tool.raw_table(self.name)), self.has_mine(published)

    def has_mine(self, rows):
        return "mine" in rows.get(self.key, ())

    async def decide(self):
        self.decided = True
        self.handler.end(approve=self.fate != "reject")

    def check_published(self):
        """Each row published as committed was in the file by then."""
        for published, stored in zip(self.witness.committed, self.witness.stored, strict=True):
            assert all(row in [*self.ever_stored, *stored.values()] for row in published.values())
        self.ever_stored += self.tool.raw_table(self.name).values()

    def note_closure(self):
        self.admitted = self.decided
        self.at_closure = [len(self.witness.statuses), [{}, *self.witness.committed][-1]]

    async def check_end(self):
        result, stored_then, published_then = await answered(self.caller)
        committed = self.admitted and self.fate == "commit"
        if committed:
            assert isinstance(result, dict) and result["mine"] == 1
        elif self.admitted:
            assert isinstance(result, Rejected if self.fate == "reject" else StorageError)
        else:
            assert is_closure(result, "explicit") and self.handler.state == "cancelled"
        stored = self.has_mine(self.tool.raw_table(self.name))
        assert stored_then == published_then == stored == committed

        statuses, before = self.at_closure
        assert (self.rows.status, self.witness.statuses[statuses:]) == ("error", ["error"])
        published = [before, *self.witness.committed][-1]
        late = committed and not self.has_mine(before)
        assert published == before | ({self.key: result} if late else {})
        if self.name == "a" or "ready" in self.witness.statuses:
            assert dict(self.rows) == (published or table(FIRST))


class World:
    def __init__(self, db, gates, tool):
        self.db, self.gates, self.tool = db, gates, tool
        self.foreign = False

    async def set_up(self, fates):
        self.sides = [Side(self.db, self.tool, *pair) for pair in zip("ab", fates, strict=True)]
        self.gates.hold("catch-up")  # it would come by the clock
        await self.sides[0].rows.replace([FIRST])
        for side in self.sides:
            if side.fate == "abort":
                self.tool.abort_writes(side.name, "new.value LIKE '%mine%'", ["insert", "update"])
        await self.gates.quiet()
        self.gates.hold("read")
        self.loading = asyncio.create_task(outcome(self.sides[1].rows.preload()))
        await self.gates.arrival("read")
        self.gates.let_pass("read")
        self.gates.hold("commit")
        for side in self.sides:
            side.write()
            side.ever_stored += self.tool.raw_table(side.name).values()
        await self.gates.quiet()

    def choices(self):
        """The events that can come next, by name."""
        events = {}
        if self.db.close_reason is None:
            events = {f"decide {side.name}": side.decide for side in self.sides if not side.decided}
            events["close"] = self.close
        for kind in ("commit", "read"):
            if step := self.gates.find(kind):
                verb = "report" if step.has_run else "run"
                events[f"{verb} {kind}"] = getattr(step, verb)
        if events and not self.foreign and not self.tool.is_locked_out():
            events["foreign commit"] = self.commit_elsewhere
        return events

    async def take(self, event):
        await event()
        await self.gates.quiet()
        for side in self.sides:
            side.check_published()

    async def commit_elsewhere(self):
        self.foreign = True
        self.tool.sql.executescript(FOREIGN_COMMIT)

    async def close(self):
        refusals = []
        for side in self.sides:
            side.note_closure()
            late = partial(raised, side.rows.replace, [])
            side.rows.on_status(lambda _, late=late: refusals.append(late()))
        self.db.close()
        assert [is_closure(error, "explicit") for error in refusals] == [True, True]

    async def check_end(self):
        for side in self.sides:
            await side.check_end()
        loaded, b = await answered(self.loading), self.sides[1]
        assert loaded is b.rows if "ready" in b.witness.statuses else is_closure(loaded, "explicit")
        assert ("theirs" in self.tool.raw_table("a")[1]) == self.foreign

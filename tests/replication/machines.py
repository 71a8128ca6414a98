"""Machines that replicate through a remote which a test can watch and break."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

import localsync
from localsync.replication import MemoryRemote, Refusal
from tests.gates import answered


class Wire:
    """The way to a server. It notes each call, and fails or holds those that it is told to."""

    def __init__(self, server):
        self.server = server
        self.pushes, self.pulls = [], []
        self.push_error = self.pull_error = None
        self.loses_replies = False
        """Whether a push reaches the server before `push_error` is raised."""
        self.most_answers = None
        self.tells_decided = True
        self._open = {"push": asyncio.Event(), "pull": asyncio.Event()}
        self._called = asyncio.Event()
        self.release()

    @property
    def sent(self):
        """Each mutation, once."""
        return list({mutation.id: mutation for push in self.pushes for mutation in push}.values())

    def hold(self, call):
        self._open[call].clear()

    def release(self):
        for gate in self._open.values():
            gate.set()

    async def until(self, condition):
        while not condition():
            self._called.clear()
            await answered(self._called.wait(), "the wait for a call to the remote")

    async def push(self, mutations):
        await self._arrive("push", self.pushes, list(mutations))
        if self.push_error is not None and not self.loses_replies:
            raise self.push_error
        answers = await self.server.push(mutations[: self.most_answers])
        if self.push_error is not None:
            raise self.push_error
        return answers

    async def pull(self, request):
        await self._arrive("pull", self.pulls, request)
        if self.pull_error is not None:
            raise self.pull_error
        page = await self.server.pull(request)
        return page if self.tells_decided else replace(page, decided={})

    async def wait(self, request):
        await self.server.wait(request)

    async def _arrive(self, call, record, argument):
        record.append(argument)
        self._called.set()
        await self._open[call].wait()


@dataclass
class Machine:
    db: localsync.Database
    todos: localsync.Collection
    notes: localsync.Collection
    replication: object
    wire: Wire

    def go_offline(self):
        self.wire.push_error = self.wire.pull_error = ConnectionError("no route")

    async def sync(self):
        """Mend the wire, and catch up."""
        self.wire.push_error = self.wire.pull_error = None
        self.wire.release()
        await answered(self.replication.sync(), "sync()")

    async def until(self, condition):
        """Of the status."""
        await until_status(self.replication, condition)

    async def unsent_patches(self):
        return [list(mutation.patches) for mutation in await self.replication.unsent()]

    async def codes(self):
        return [rejection.refusal.code for rejection in await self.replication.rejections()]


class Fleet(AsyncExitStack):
    """A server, and the machines that a test starts. It rejects what `refuses` is true of."""

    def __init__(self):
        super().__init__()
        self.refuses = lambda mutation: False
        self.server = MemoryRemote(review=self._review)

    async def start(self, name="app", *, loaded=True, options=None, version=None, **replicate):
        """`options` are those of the collection `todos`."""
        connecting = localsync.connect(name, durability="normal", version=version)
        db = await self.enter_async_context(connecting)
        todos = await db.collection("todos", **options or {})
        notes = await db.collection("notes")
        wire = replicate.pop("wire", None) or Wire(self.server)
        replication = await db.replicate(wire, [todos, notes], **replicate)
        if loaded:
            await answered(replication.sync(), "the first sync()")
        return Machine(db, todos, notes, replication, wire)

    async def _review(self, mutation):
        return Refusal(code="ours", message="no") if self.refuses(mutation) else None


async def until_status(replication, condition):
    changed = asyncio.Event()
    unsubscribe = replication.on_status(lambda _: changed.set())
    while not condition(replication.status):
        changed.clear()
        await answered(changed.wait(), f"the wait for a status other than {replication.status}")
    unsubscribe()


async def until_row(collection, key, row):
    async with collection.changes() as stream:
        while await collection.fetch(key) != row:
            await answered(anext(stream), f"the wait for {row}")


def history(collection, key, field=None):
    """Each version of a row that a listener hears from now on, or of one of its fields."""
    seen = []

    def hear(changes):
        for change in changes:
            if change.key == key:
                seen.append(change.row[field] if field and change.row else change.row)

    collection.subscribe(hear)
    return seen

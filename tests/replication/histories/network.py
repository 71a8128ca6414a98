"""What lies between the machines and the server: a recorder at its door, and lines that fail."""

import asyncio
import dataclasses

from localsync import MISSING, RemoteBlockedError
from localsync.replication import Page, Refusal
from tests.replication.histories import model
from tests.replication.histories.events import Broke, Committed, Offered, Pulled, Pushed, Sent

ON_PURPOSE = "on purpose"
"""In the message of each failure that a line makes."""

_OF_BOTH = ["lost request", "lost reply", "held request", "held reply", "blocked"]
FAULTS = {
    "push": [*_OF_BOTH, "lost reply", "late request", "short answer", "short request"],
    "pull": [*_OF_BOTH, "reset", "reset of one store"],
}


def as_sent(mutation):
    """A mutation in the model's terms."""

    def fields(values):
        return {name: model.ABSENT if v is MISSING else v for name, v in values.items()}

    patches = [
        model.Patch(
            (p.store, p.key), p.kind, p.checked, fields(p.set), dict(p.add), fields(p.expect)
        )
        for p in mutation.patches
    ]
    return Sent(mutation.id, patches)


async def review(mutation):
    await asyncio.sleep(0)
    if any(str(patch.set.get("name")).startswith(model.VETO) for patch in mutation.patches):
        return Refusal(code=model.VETO, message="not that name")
    return None


class Door:
    """Lets one change of the server's rows in at a time, and records it. Pulls pass beside it."""

    def __init__(self, server, history):
        self.server, self.history = server, history
        self.turn = asyncio.Lock()
        self.pieces = []
        """The pages that lines have cut from larger ones. A cursor may name one by its index."""
        self._pushes = []

    async def commit(self, changes):
        async with self.turn:
            event = self.history.record(Committed(changes=changes))
            await self.server.commit(changes)
            event.ended = self.history.now()

    async def push(self, file, mutations):
        """A request that has left goes on, though its caller is cancelled."""
        self._pushes.append(task := asyncio.create_task(self._push(file, mutations)))
        return await asyncio.shield(task)

    async def drain(self):
        await asyncio.gather(*self._pushes)

    async def _push(self, file, mutations):
        async with self.turn:
            event = self.history.record(Pushed(file=file, mutations=[*map(as_sent, mutations)]))
            answers = await self.server.remote.push(mutations)
            event.answers = [answer and answer.code for answer in answers]
            event.rows = await self.server.rows()
            event.ended = self.history.now()
            return answers


class Line:
    """One machine's way to the server."""

    def __init__(self, door, random, *, small_pages=0.0, tells_decided=True):
        """`small_pages` is the chance that a page is cut into pieces."""
        self._door, self._random = door, random
        self._small_pages, self._tells_decided = small_pages, tells_decided
        self.down = False
        self.faults = {"push": [], "pull": []}
        """For the next calls of each kind."""
        self.noise = 0.0
        """The chance that any other call has one."""
        self.stalled = asyncio.Event()
        """Set whenever a push or a pull fails or is held."""
        self._held = []
        self._late = []

    def on_step(self, name):
        """Awaited before and after each call, for a test to replace."""
        return asyncio.sleep(0)

    @property
    def is_holding(self):
        return bool(self._held)

    def release(self):
        for gate in self._held:
            gate.set()
        self._held.clear()

    def heal(self):
        self.down, self.noise = False, 0.0
        self.faults = {"push": [], "pull": []}
        self.release()

    async def deliver_late_requests(self):
        while self._late:
            await self._door.push(*self._late.pop())

    async def push(self, file, mutations):
        self._door.history.record(Offered(file=file, mutations=[*map(as_sent, mutations)]))
        fault = await self._leave("push")
        if fault == "late request":
            self._late.append((file, list(mutations)))
            self._fail(ConnectionError)
        some = self._random.randint(1, len(mutations))
        arriving = mutations[:some] if fault == "short request" else mutations
        answers = await self._door.push(file, arriving)
        await self._return("push", fault)
        return answers[:some] if fault == "short answer" else answers

    async def pull(self, file, request):
        fault = await self._leave("pull")
        if fault == "reset" and request.cursor is not None:
            page = await self._next_page(dataclasses.replace(request, cursor="unreadable"))
        elif fault == "reset of one store" and not _names_a_piece(request.cursor):
            page = await self._reset_one_store(request)
        else:
            page = await self._next_page(request)
        await self._return("pull", fault)
        self._door.history.record(Pulled(file=file, cursor=request.cursor, next_cursor=page.cursor))
        return page if self._tells_decided else dataclasses.replace(page, decided={})

    async def wait(self, request):
        if self.down:
            raise ConnectionError(ON_PURPOSE)
        if not _names_a_piece(request.cursor):
            await self._door.server.remote.wait(request)

    async def _leave(self, call):
        await self.on_step(f"before a {call}")
        if self.down:
            self._fail(ConnectionError)
        if self.faults[call]:
            fault = self.faults[call].pop(0)
        elif self._random.random() < self.noise:
            fault = self._random.choice(FAULTS[call])
        else:
            return None
        if fault == "lost request":
            self._fail(ConnectionError)
        elif fault == "blocked":
            self._fail(RemoteBlockedError)
        elif fault == "held request":
            await self._hold()
        return fault

    async def _return(self, call, fault):
        await self.on_step(f"after a {call}")
        if fault == "lost reply":
            self._fail(TimeoutError)
        elif fault == "held reply":
            await self._hold()

    def _fail(self, kind):
        self.stalled.set()
        raise kind(ON_PURPOSE)

    async def _hold(self):
        self._held.append(gate := asyncio.Event())
        self.stalled.set()
        await gate.wait()

    async def _next_page(self, request):
        if _names_a_piece(request.cursor):
            return self._door.pieces[request.cursor["piece"]]
        page = await self._door.server.remote.pull(request)
        if (page.rows or page.removed) and self._random.random() < self._small_pages:
            return self._chain(_pieces_of(page), page.cursor)
        return page

    async def _reset_one_store(self, request):
        """The true page, and then a load of one store. The next pull covers any change between."""
        remote, store = self._door.server.remote, self._random.choice(sorted(request.stores))
        page = await remote.pull(request)
        alone = dataclasses.replace(request, stores={store: request.stores[store]}, cursor=None)
        load = await remote.pull(alone)
        if page.more or load.more:
            return page
        return self._chain([page, dataclasses.replace(load, reset=[store])], page.cursor)

    def _chain(self, pages, last_cursor):
        """None is the last, since a page that was kept may lack the effect of a later push."""
        cursor = last_cursor
        for page in reversed(pages):
            page = dataclasses.replace(page, cursor=cursor, more=True, decided={})
            cursor = {"piece": len(self._door.pieces)}
            self._door.pieces.append(page)
        return page


def _names_a_piece(cursor):
    return isinstance(cursor, dict) and "piece" in cursor


def _pieces_of(page):
    """One for each store's removals, and one for each two rows."""
    pieces = [Page(removed={store: keys}, cursor=0) for store, keys in page.removed.items()]
    for store, rows in page.rows.items():
        pieces += [Page(rows={store: rows[n : n + 2]}, cursor=0) for n in range(0, len(rows), 2)]
    if not pieces:
        return [page]
    return [dataclasses.replace(pieces[0], reset=page.reset), *pieces[1:]]


class PollingEnd:
    """The remote that one connection is given."""

    def __init__(self, machine):
        self._machine, self._line = machine, machine.line

    async def push(self, mutations):
        return await self._watched(self._line.push(self._machine.file, mutations))

    async def pull(self, request):
        return await self._watched(self._line.pull(self._machine.file, request))

    async def _watched(self, call):
        """The leader would take any failure for an outage, and hide it by trying again."""
        try:
            return await call
        except Exception as error:
            if ON_PURPOSE not in str(error):
                self._machine.history.record(Broke(why=f"a call to the server raised {error!r}"))
            raise


class WaitingEnd(PollingEnd):
    async def wait(self, request):
        await self._watched(self._line.wait(request))

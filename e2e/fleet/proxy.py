"""One machine's line to the gateways: an HTTP proxy that can be cut, slowed, or given a trap.

It spreads connections over the gateways that are running, and never tries a request again.
"""

import asyncio
import re
from collections import defaultdict
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

BROKEN = (OSError, asyncio.IncompleteReadError)


@dataclass
class Trap:
    """Catches the next request to one path, or the next reply of 200 to one."""

    catches: str
    """Either "request" or "reply"."""
    path: str
    caught: asyncio.Future = field(default_factory=asyncio.Future)
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Connection:
    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    async def receive(self):
        """One whole request or reply, as its bytes."""
        head = await self._reader.readuntil(b"\r\n\r\n")
        if re.search(rb"(?im)^transfer-encoding: *chunked", head):
            return head + await self._receive_chunks()
        length = re.search(rb"(?im)^content-length: *(\d+)", head)
        return head + await self._reader.readexactly(int(length[1]) if length else 0)

    async def _receive_chunks(self):
        body, size = b"", None
        while size != 0:
            line = await self._reader.readuntil(b"\r\n")
            size = int(line, 16)
            body += line + await self._reader.readexactly(size + 2)
        return body

    def send(self, message):
        if not self._writer.is_closing():
            self._writer.write(message)

    async def until_hung_up(self):
        """For while a reply is due, when a machine has nothing to say."""
        with suppress(OSError):
            await self._reader.read()

    def close(self):
        self._writer.close()

    def abort(self):
        self._writer.transport.abort()


class Upstream:
    """The gateways, as all the proxies know them."""

    def __init__(self):
        self.ports = {}
        """Of those that are running, by name."""
        self._pushes = defaultdict(asyncio.Event)

    def note_push(self, name):
        self._pushes[name].set()
        self._pushes[name].clear()

    async def next_push(self, name):
        """Return just as a push has been sent to this gateway."""
        await self._pushes[name].wait()


class Proxy:
    def __init__(self, upstream, draw):
        self._upstream, self._draw = upstream, draw
        self._connections = {}
        """The machine's end of each, by the task that serves it."""
        self._trap = None
        self._is_cut = False
        self.longest_delay = 0
        """The seconds for which each message may be held."""
        self.on_refusal = asyncio.Event()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *error):
        self._listener.close()
        self.cut()
        await asyncio.gather(*self._connections, return_exceptions=True)
        await self._listener.wait_closed()

    def cut(self):
        """Nothing that the machine sends from now on gets through, until `mend`."""
        self._is_cut = True
        self.on_refusal.clear()
        for task, machine in self._connections.items():
            task.cancel()
            machine.abort()

    def mend(self):
        self._is_cut = False

    @asynccontextmanager
    async def catch(self, catches, path):
        """Gives a message that is not passed on, and the machine's `Connection`, which ends with
        the block."""
        self._trap = trap = Trap(catches, path)
        try:
            yield await trap.caught
        finally:
            self._trap = None
            trap.released.set()

    async def deliver(self, request):
        """Send a request that was caught. Gives whether a gateway answered it with 200."""
        with suppress(*BROKEN), closing(await self._connect(self._choose())) as gateway:
            gateway.send(request)
            return _is_ok(await gateway.receive())
        return False

    def _accept(self, reader, writer):
        machine = Connection(reader, writer)
        if self._is_cut:
            machine.abort()
            self.on_refusal.set()
            return
        task = asyncio.create_task(self._serve(machine))
        self._connections[task] = machine
        task.add_done_callback(self._connections.pop)

    async def _serve(self, machine):
        try:
            name = self._choose()
            with closing(await self._connect(name)) as gateway:
                while True:
                    await self._exchange(machine, gateway, name)
        except BROKEN:
            pass
        finally:
            machine.close()

    def _choose(self):
        if not self._upstream.ports:
            raise ConnectionRefusedError("no gateway is running")
        return self._draw.choice(list(self._upstream.ports))

    async def _connect(self, name):
        return Connection(*await asyncio.open_connection("127.0.0.1", self._upstream.ports[name]))

    async def _exchange(self, machine, gateway, name):
        request = await machine.receive()
        path = request.split(b" ", 2)[1].decode()
        await self._hinder("request", path, request, machine)
        gateway.send(request)
        if path == "/push":
            self._upstream.note_push(name)
        reply = await _unless_hung_up(machine, gateway.receive())
        if _is_ok(reply):
            await self._hinder("reply", path, reply, machine)
        machine.send(reply)

    async def _hinder(self, kind, path, message, machine):
        trap = self._trap
        if trap and (trap.catches, trap.path) == (kind, path) and not trap.caught.done():
            trap.caught.set_result((message, machine))
            await trap.released.wait()
            raise ConnectionAbortedError
        if self.longest_delay:
            await asyncio.sleep(self._draw.uniform(0, self.longest_delay))


async def _unless_hung_up(machine, receiving):
    """A machine ends a long poll by hanging up, and the gateway must hear of that."""
    reply = asyncio.create_task(receiving)
    hang_up = asyncio.create_task(machine.until_hung_up())
    tasks = [reply, hang_up]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if hang_up.done():
            raise ConnectionResetError
        return reply.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _is_ok(reply):
    return reply.startswith(b"HTTP/1.1 200")

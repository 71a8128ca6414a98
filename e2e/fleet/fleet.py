"""Starts the whole fleet, has the handles that faults pull, and brings it to rest at the end."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from e2e.chaos.history import Recorder
from e2e.fleet import server, shop
from e2e.fleet.history import Follower, patiently
from e2e.fleet.programs import Process
from e2e.fleet.proxy import Proxy, Upstream
from e2e.harness import Tabs
from tests.cluster import Cluster

GATEWAYS = ["g1", "g2"]


@dataclass
class Machine:
    name: str
    folder: Path
    line: Proxy
    tills: dict = field(default_factory=dict)
    """Its processes, by mode."""

    @property
    def backup(self):
        return self.folder.with_suffix(".backup")


@asynccontextmanager
async def running_fleet(folder, seed):
    async with AsyncExitStack() as stack:
        fleet = Fleet(folder, seed)
        await fleet.start(stack)
        yield fleet


class Fleet:
    def __init__(self, folder, seed):
        self._folder, self._seed = folder, seed
        self._numbers = itertools.count(1)
        self.upstream = Upstream()
        self.record = Recorder(folder / "history", "")
        self.history = Follower(folder / "history")
        self.machines, self.gateways = {}, {}

    async def start(self, stack):
        """The stack ends it all in reverse: the processes first, and PostgreSQL last."""
        self._cluster = stack.enter_context(Cluster(settings=server.SETTINGS))
        self._thread = stack.enter_context(ThreadPoolExecutor(1))
        self._url = self._cluster.url()
        await server.set_up(self._url)
        for name in shop.MACHINES:
            line = Proxy(self.upstream, Random(f"{self._seed} {name}"))
            await stack.enter_async_context(line)
            self.machines[name] = Machine(name, self._folder / name, line)
        self._tabs = await stack.enter_async_context(Tabs())

        async with asyncio.TaskGroup() as starting:
            starting.create_task(self._start_backend())
            for name in GATEWAYS:
                starting.create_task(self.start_gateway(name))
        async with asyncio.TaskGroup() as starting:
            for machine, mode in itertools.product(self.machines.values(), shop.MODES):
                starting.create_task(self.start_till(machine, mode))

    # Processes

    async def start_till(self, machine, mode):
        """It returns when the till is at work."""
        number = next(self._numbers)
        machine.tills[mode] = await self._launch(
            "Till",
            seed=f"{self._seed} {number}",
            number=number,
            machine=machine.name,
            mode=mode,
            folder=machine.folder,
            url=machine.line.url,
        )
        since = self.history.now()
        machine.tills[mode].run()
        await self.history.next("ready", since=since, machine=machine.name, mode=mode)

    async def start_gateway(self, name):
        self.gateways[name] = gateway = await self._launch("Gateway", name=name, url=self._url)
        self.upstream.ports[name] = await gateway.ask("listen")
        gateway.run()

    async def kill_gateway(self, name):
        del self.upstream.ports[name]  # first, as any program may be given that port next
        await self.gateways[name].kill()

    async def _start_backend(self):
        self._backend = await self._launch("Backend", seed=self._seed, url=self._url)
        self._backend.run()

    def _launch(self, program, **arguments):
        return Process.launch(self._tabs, self.record, self._folder / "history", program, arguments)

    async def crash_server(self):
        await asyncio.wrap_future(self._thread.submit(self._cluster.crash))

    async def start_server(self):
        await asyncio.wrap_future(self._thread.submit(self._cluster.start))

    # Progress

    async def new_write(self, machine):
        """Wait until the machine has stored a write that it began after this call. Gives its id."""
        while True:
            since = self.history.now()
            begun = await self.history.next("begin", since=since, machine=machine.name)
            ended = await self.history.next("stored", "failed", since=since, id=begun["id"])
            if ended["event"] == "stored":
                return begun["id"]

    async def work_gets_through(self, machine):
        since = self.history.now()
        await self.history.next("answered", since=since, id=await self.new_write(machine))

    async def come_to_rest(self):
        """Stop the writes, and have each till record its final rows. Gives the server's."""
        tills = [till for machine in self.machines.values() for till in machine.tills.values()]
        async with patiently("the fleet to come to rest"):
            await asyncio.gather(*(each.ask("calm_down") for each in [self._backend, *tills]))
            while True:
                before = await server.read(self._url)
                edition = await self._backend.ask("print_last_edition")
                await asyncio.gather(*(till.ask("report", edition) for till in tills))
                after = await server.read(self._url)
                # A push may outlive its machine's restore, and then no `sync` waits for it.
                if after["audit"] == before["audit"]:
                    return after

"""Plays a seeded history on three machines, whose leaders run beside its steps as they please."""

import asyncio
import itertools
from decimal import Decimal
from random import Random

from tests.replication.histories import model
from tests.replication.histories.connection import STORES
from tests.replication.histories.events import Dismissed, History
from tests.replication.histories.machine import Machine
from tests.replication.histories.model import Call
from tests.replication.histories.network import FAULTS, Door, Line, PollingEnd, WaitingEnd
from tests.replication.servers import whole_row

MACHINES = 3
PLACES = [("items", n) for n in range(4)] + [("seats", ("A", n)) for n in range(3)]

STEPS = {
    "write": 30,
    "backend": 8,
    "fault": 12,
    "outage": 4,
    "heal": 3,
    "release": 4,
    "late_requests": 2,
    "nudge": 20,
    "refresh": 2,
    "withdraw": 4,
    "resolve": 8,
    "reload": 2,
    "restart": 3,
    "second_connection": 2,
    "back_up": 2,
    "restore": 3,
    "copy": 1,
}
"""How often each is taken, before a seed makes some rarer and some more common."""


class Story:
    def __init__(self, seed, server, folder, *, tells_decided=True):
        self.random = random = Random(seed)
        self.history = History()
        self.door = Door(server, self.history)
        self.machines = []
        for number in range(MACHINES):
            options = {"small_pages": random.choice([0, 0.3, 0.8]), "tells_decided": tells_decided}
            line = Line(self.door, Random(random.random()), **options)
            self.machines.append(Machine(self.history, folder / f"machine-{number}", line))
        self._places = random.sample(PLACES, random.choice([2, 4, len(PLACES)]))
        self._weights = [weight * random.choice([0.3, 1, 1, 3]) for weight in STEPS.values()]
        self._numbers = itertools.count(1)
        self._backups = []

    async def play(self, steps):
        try:
            await self.backend(None)
            for machine in self.machines:
                await self._first_start(machine)
            for name in self.random.choices(list(STEPS), self._weights, k=steps):
                await getattr(self, name)(self.random.choice(self.machines))
            await self._end()
        finally:
            for machine in self.machines:
                await machine.stop()
            await self.door.drain()

    async def _first_start(self, machine):
        machine.line.down = self._chance(0.3)
        connection = await machine.connect(self._modes())
        if self._chance(0.3):  # only one row, since the order in which they are queued is open
            call = self._new_row(self._place(), "insert")
            _, _, outcome = connection.write(call, bare=False)
            await outcome
        await machine.replicate(connection, self._end_of_line())

    async def _start(self, machine):
        await machine.replicate(await machine.connect(self._modes()), self._end_of_line())

    async def _end(self):
        for machine in self.machines:
            await machine.settle()
        for machine in self.machines:
            await machine.line.deliver_late_requests()
        await self.door.drain()
        for machine in self.machines:
            await machine.record_end()

    # Choices

    def _chance(self, chance):
        return self.random.random() < chance

    def _modes(self):
        return self.random.choices(["eager", "on-demand"], [2, 1], k=len(STORES))

    def _end_of_line(self):
        return self.random.choice([WaitingEnd, WaitingEnd, PollingEnd])

    def _place(self):
        return self.random.choice(self._places)

    def _name(self):
        """Each is new, so a write that sets one always changes something."""
        return f"{model.VETO if self._chance(0.05) else 'name'}-{next(self._numbers)}"

    def _row(self, place):
        return whole_row(
            *place,
            name=self._name(),
            note=self.random.choice(["a", "b", None]),
            stock=self.random.choice([None, 100, 200, 300, 400]) if self._chance(0.3) else 500,
            price=Decimal("10.00"),
            stamp=next(self._numbers),
        )

    def _new_row(self, place, kind):
        """A put has every field, since one that it left out would come back at no set time."""
        row = self._row(place)
        if kind == "put":
            row["stock"] = row["stock"] or 0
        elif self._chance(0.4):
            del row["note"]
        return Call(place, kind, row)

    def _update(self, place, *, bare):
        fields, gains = {}, {}
        if not bare and self._chance(0.7):
            gains["stock"] = -self.random.randint(1, 9)
        if not bare and self._chance(0.2):
            gains["price"] = Decimal("0.25")
        if not gains or self._chance(0.2):
            fields["name"] = self._name()
        if self._chance(0.25):
            fields["note"] = self.random.choice(["a", "b", None, model.ABSENT])
        if self._chance(0.4):
            fields["stamp"] = next(self._numbers)
        if bare and self._chance(0.2):
            fields["stock"] = 1000 * next(self._numbers)
        return Call(place, "update", fields, gains)

    def _call(self, place, kind, *, bare):
        if kind == "update":
            return self._update(place, bare=bare)
        return Call(place, kind) if kind == "delete" else self._new_row(place, kind)

    def _begin_a_write(self, connection):
        form = self.random.choices(["one", "put_many", "transaction"], [10, 1, 5])[0]
        if form == "one":
            kind = self.random.choices(["insert", "put", "update", "delete"], [3, 2, 10, 2])[0]
            bare = self._chance(0.35)
            return connection.write(self._call(self._place(), kind, bare=bare), bare=bare)
        if form == "put_many":
            store, _ = self._place()
            places = [place for place in self._places if place[0] == store][:3]
            return connection.put_many([self._new_row(place, "put") for place in places])
        choices = []
        for place in self.random.choices(self._places, k=self.random.randint(1, 4)):
            kind = self.random.choices(["put", "update", "delete"], [1, 7, 2])[0]
            if_there = self._call(place, kind, bare=self._chance(0.2))
            choices.append((if_there, self._new_row(place, self.random.choice(["insert", "put"]))))
        return connection.transaction(choices)

    # The steps

    async def write(self, machine):
        """Several at once may share a commit."""
        connection = self.random.choice(machine.connections)
        begun = [self._begin_a_write(connection) for _ in range(self.random.choice([1, 1, 2, 4]))]
        await asyncio.gather(*(outcome for _, _, outcome in begun))
        for write, event, _ in begun:
            if event.stored and connection.replication is not None and self._chance(0.3):
                connection.in_background(connection.confirm, write, event)

    async def backend(self, machine):
        places = self.random.choices(self._places, k=self.random.randint(1, 5))
        await self.door.commit({p: None if self._chance(0.2) else self._row(p) for p in places})

    async def fault(self, machine):
        call = self.random.choice(list(FAULTS))
        machine.line.faults[call].append(self.random.choice(FAULTS[call]))
        machine.line.noise = self.random.choice([0.1, 0.3, 0.5])

    async def outage(self, machine):
        machine.line.down = self._chance(0.5)

    async def heal(self, machine):
        await machine.settle()

    async def release(self, machine):
        machine.line.release()

    async def late_requests(self, machine):
        await machine.line.deliver_late_requests()

    async def nudge(self, machine):
        await machine.nudge(self.random.choice(machine.replicating))

    async def refresh(self, machine):
        await self.random.choice(machine.connections).refresh()

    async def withdraw(self, machine):
        connection = self.random.choice(machine.replicating)
        if unsent := await connection.unsent():
            await connection.withdraw(self.random.choice(unsent))

    async def resolve(self, machine):
        connection = self.random.choice(machine.replicating)
        rejections = await connection.rejections()
        if not rejections:
            return
        rejection = self.random.choice(rejections)
        if self._chance(0.3):
            await connection.replication.dismiss(rejection)
            self.history.record(Dismissed(file=machine.file, id=rejection.mutation.id))
        else:
            _, _, outcome = connection.retry(rejection, force=self._chance(0.5))
            await outcome

    async def reload(self, machine):
        connection = self.random.choice(machine.replicating)
        connection.in_background(connection.replication.reload)

    async def restart(self, machine):
        await machine.stop()
        if self._chance(0.3):  # a program that knows nothing of replication runs meanwhile
            await machine.connect(self._modes())
            await self.write(machine)
        await self._start(machine)

    async def second_connection(self, machine):
        """Open one, which may replicate too; or close the first, which may be the leader."""
        if len(machine.connections) > 2 or len(machine.replicating) > 1:
            await machine.disconnect(machine.connections[0])
            if not machine.replicating:
                await machine.replicate(machine.connections[0], self._end_of_line())
        elif self._chance(0.5):
            await machine.connect(self._modes())
        else:
            await self._start(machine)

    async def back_up(self, machine):
        self._backups.append(await machine.back_up())

    async def restore(self, machine):
        """From any machine's backup."""
        if not self._backups:
            return
        backup = self.random.choice(self._backups)
        if self._chance(0.5):
            await machine.restore_with_a_plain_tool(*backup)
        else:
            await machine.restore(*backup)
            await self._start(machine)

    async def copy(self, machine):
        other = self.random.choice([each for each in self.machines if each is not machine])
        await machine.become_a_copy_of(other)
        await self._start(machine)
        await self._start(other)

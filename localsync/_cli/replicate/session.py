"""One run of `replicate`, on its event loop: until it is stopped, or for one sync."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NoReturn

import click

from localsync._api.database import Database
from localsync._api.opening import connect
from localsync._api.replication import Replication
from localsync._cli.failures import TimedOut, in_our_terms
from localsync._cli.remotes import Server
from localsync._cli.replicate.advice import Adviser
from localsync._cli.replicate.metering import MeteredRemote
from localsync._cli.replicate.plan import Plan
from localsync._cli.replicate.reporting import Reporter
from localsync._cli.replicate.vetting import vetted_keys
from localsync._cli.terminal import counted
from localsync._errors import ConnectionClosedError
from localsync._replication.status import ReplicationStatus
from localsync._storage.replicated.summary import Condition
from localsync._values.keys import KeyFields


class Session:
    def __init__(self, plan: Plan, server: Server, reporter: Reporter) -> None:
        self._plan = plan
        self._server = server
        self._reporter = reporter
        self._adviser = Adviser(plan, server, reporter)
        self._remote = MeteredRemote(server.remote, reporter, self._adviser.before_pull)
        self._replication: Replication | None = None
        self._is_vetting_late = False

    async def run_until_closed(self) -> NoReturn:
        """It ends when it is cancelled, or raises `ConnectionClosedError`."""
        plan = self._plan
        async with self._replicating() as (db, replication):
            stores = ", ".join(map(repr, plan.stores))
            self._reporter.say(f"Replicating {stores} in {plan.name!r}. Ctrl-C stops.")
            self._follow(replication)
            await replication.sync()
            self._reporter.say("Up to date.")
            raise ConnectionClosedError("the connection was closed", await db.wait_closed())

    async def sync_once(self, timeout: float) -> ReplicationStatus:
        deadline = asyncio.timeout(timeout)
        try:
            async with deadline, self._replicating() as (_, replication):
                self._follow(replication)
                await replication.sync()
                return replication.status
        except TimeoutError:
            if not deadline.expired():  # a lock's, which has its own message
                raise
        raise TimedOut(f"not synced within {timeout:g} s: {self._cause()}; {self.what_is_left()}")

    def what_is_left(self) -> str:
        """After a sync that did not end."""
        if self._replication is None:
            return "nothing was changed"
        unsent = self._replication.status.unsent
        if unsent:
            return f"the next run goes on from here, with {counted(unsent, 'unsent write')}"
        return "the next run goes on from here"

    def _cause(self) -> str:
        if self._reporter.problem is not None:
            return in_our_terms(self._reporter.problem)
        is_vetting = self._replication is None and bool(self._plan.added)
        if self._plan.local.has_leader and not (is_vetting or self._remote.is_used):
            return (
                "the other process that is replicating has not finished, and may be busy, stopped "
                "or stuck (`localsync info` lists the pids)"
            )
        return "nothing has failed yet, so a longer --timeout may do"

    @asynccontextmanager
    async def _replicating(self) -> AsyncIterator[tuple[Database, Replication]]:
        plan = self._plan
        try:
            keys = await vetted_keys(
                plan, self._server, self._adviser, self._hear_of_failed_vetting
            )
            plan.check_merges(keys)
            # One that was deleted while the server kept us waiting must not come back.
            create = not plan.local.exists
            async with connect(plan.name, directory=plan.folder, create=create) as db:
                yield db, await self._start(db, keys)
        finally:
            await self._server.close()

    async def _start(self, db: Database, keys: Mapping[str, KeyFields]) -> Replication:
        """It lasts until the connection closes."""
        plan = self._plan
        try:
            # On demand, a collection holds no rows, however large its store.
            stores = [db.collection(name, key=key, mode="on-demand") for name, key in keys.items()]
            self._replication = await db.replicate(
                self._remote, stores, merge=plan.merges, identity=plan.identity
            )
        except ValueError as error:  # a damaged row, or another program's doing meanwhile
            raise click.ClickException(str(error)) from None
        for merge in plan.dropped_merges:
            self._reporter.warn(f"the remembered merge {merge} is dropped, as --merge left it out")
        return self._replication

    def _follow(self, replication: Replication) -> None:
        if self._plan.local.has_leader:
            self._reporter.say(
                f"Another process is replicating {self._plan.name!r}. While it runs, its own "
                "address and options are used, and not these."
            )

        def hear(status: ReplicationStatus) -> None:
            self._reporter.condition(Condition(status.state, status.error))

        replication.on_status(hear)
        hear(replication.status)

    def _hear_of_failed_vetting(self, condition: Condition) -> None:
        self._reporter.condition(condition)
        if not self._is_vetting_late:
            self._is_vetting_late = True
            stores = ", ".join(map(repr, self._plan.added))
            self._reporter.say(f"Trying again. Nothing changes until the server accepts {stores}.")

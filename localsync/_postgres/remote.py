"""The three calls of a remote, for one scope or for all."""

from collections.abc import Sequence
from functools import partial

from localsync._postgres.access import Access
from localsync._postgres.pool import Pool
from localsync._postgres.pull import pull
from localsync._postgres.push import Push
from localsync._postgres.watch import Watcher
from localsync._replication.remote import Page, Pull
from localsync._values.codec import MAX_INT, MIN_INT
from localsync._values.mutations import Mutation, Refusal


class ScopedRemote:
    """A `Postgres` as seen from within some scopes. `Postgres.scoped` makes one.

    It uses that server's connections, and needs no closing of its own.
    """

    def __init__(self, pool: Pool, watcher: Watcher, access: Access) -> None:
        self._pool = pool
        self._watcher = watcher
        self._access = access

    async def push(self, mutations: Sequence[Mutation]) -> list[Refusal | None]:
        """As `Postgres.push`, refusing whatever touches or makes a row outside the scopes."""
        for mutation in mutations:
            if type(mutation.number) is not int or not MIN_INT <= mutation.number <= MAX_INT:
                raise ValueError(f"the number of mutation {mutation.id} is no int of 64 bits")
        if not mutations:
            return []
        return await Push(self._pool, self._access, mutations).run()

    async def pull(self, request: Pull) -> Page:
        """As `Postgres.pull`, with the rows of the scopes and of the shared tables."""
        return await self._pool.run(partial(pull, self._access, request))

    async def wait(self, request: Pull) -> None:
        """As `Postgres.wait`. A change in another scope does not end it."""
        await self._watcher.wait(self._access, request)

    def __repr__(self) -> str:
        return f"<localsync.postgres.Postgres, scoped by {list(self._access.scopes or ())}>"

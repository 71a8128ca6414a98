"""The replication that users hold."""

from collections.abc import Callable
from typing import Any

from localsync._api.collection import Collection
from localsync._api.write import Write
from localsync._backends.sqlite.backend import SqliteBackend
from localsync._replication import confirming, retrying
from localsync._replication.member import Member
from localsync._replication.status import ReplicationStatus
from localsync._storage.replicated import rejections, summary, unsent
from localsync._storage.replicated.rejections import Rejection
from localsync._values.codec import MAX_INT
from localsync._values.mutations import Mutation


class Replication:
    """A database's replication, as one process sees it. `Database.replicate` makes it.

    Of the processes that have one, one at a time talks to its remote, and another takes over if
    that ends. Every method, and the status, works alike in all of them.

    The waits last through any outage, so bound them with `asyncio.timeout`. They raise
    `ConnectionClosedError` if this or the connection closes first. The other methods need no
    network, and work until the connection closes.

    Example:
        ```python
        write = todos.update(1, {"done": True})
        await write  # stored on this machine
        async with asyncio.timeout(10):
            await replication.confirm(write)  # and on the server
        ```
    """

    def __init__(self, backend: SqliteBackend, member: Member) -> None:
        self._backend = backend
        self._engine = backend.engine
        self._member = member

    def __repr__(self) -> str:
        name, status = self._backend.handles.paths.name, self.status
        return (
            f"<localsync.replication.Replication of {name!r}: {status.state}, "
            f"{status.unsent} unsent, {status.rejected} rejected>"
        )

    @property
    def status(self) -> ReplicationStatus:
        """How it stands now. Its state is "stopped" once it is closed."""
        return self._member.status

    def on_status(self, listener: Callable[[ReplicationStatus], object]) -> Callable[[], None]:
        """Call a function with each new `status`. It does not hear the present one.

        Args:
            listener: A plain function of the status. What it raises is logged.

        Returns:
            A function that unsubscribes.

        Raises:
            TypeError: `listener` is an `async def`, or is no function.
        """
        return self._member.on_status(listener)

    # Waiting for the server

    async def wait_loaded(self) -> None:
        """Wait until every store has had its first load. After that it never waits, in any run."""
        await self._member.until(lambda now: now.has_first_load)

    async def sync(self) -> None:
        """Wait until this machine and the server have caught up with each other, as of this call.

        Every earlier write is then accepted or rejected, and all that the server had committed is
        visible. A rejection raises nothing here: see `rejections`. The remote is tried at once,
        even in the middle of an outage.
        """
        self._member.check_running()
        await self._engine.writer.until_all_settled()
        await self._member.ask(
            summary.ask_for_round,
            lambda then, now: now.served >= then.asked and now.settled >= then.last,
        )

    async def reload(self) -> None:
        """Load every store afresh, and wait for that. Unsent writes stay on top."""
        self._member.check_running()
        await self._member.ask(summary.ask_for_load, lambda then, now: now.loaded >= then.load)

    async def confirm(self, write: Write[Any]) -> None:
        """Wait until the server has accepted a write, and its result is visible here.

        Args:
            write: A write of this connection, done or not. If it sent nothing, as its rows were so
                already, it stands or falls with the writes to them that were then undecided.

        Raises:
            RejectedError: The server refused it. Its effect has left the replicated stores.
            Exception: The write failed on this machine, with this error.
            TypeError: It is no `Write`, but for instance the row that awaiting one gave.
            ValueError: It is another connection's, or is from before its store was replicated.
            StorageError: Its outcome is not known, as another tool has restored the file since.
        """
        if not isinstance(write, Write):
            raise TypeError(
                f"confirm needs the Write, not a {type(write).__name__}; "
                "keep it before you await it, as in `write = todos.put(row)`"
            )
        if write._write.publisher is not self._engine.publisher:
            raise ValueError("this write is another connection's; confirm it there")
        await write
        await confirming.confirm(self._backend, self._member, write._write)

    # Unsent writes

    async def unsent(self, limit: int = 100) -> list[Mutation]:
        """List the writes that have no outcome here yet.

        Args:
            limit: The most to give.

        Returns:
            The oldest of them, in the order in which they are sent.

        Raises:
            TypeError: `limit` is no `int`.
            ValueError: `limit` is negative.
        """
        if isinstance(limit, bool) or not isinstance(limit, int):
            raise TypeError(f"limit must be an int, not {limit!r}")
        if limit < 0:
            raise ValueError(f"limit must not be negative, and is {limit}")
        return await self._backend.reads.read(unsent.oldest, min(limit, MAX_INT))

    async def unsent_keys(self, collection: Collection[Any]) -> set[Any]:
        """Tell which rows show a write that has no outcome yet, as for a mark beside each.

        Args:
            collection: The store to look at.

        Returns:
            Their keys, with those of rows that such a write deleted.

        Raises:
            TypeError: It is no collection.
        """
        if not isinstance(collection, Collection):
            raise TypeError(f"expected a collection, as db.collection gives, not {collection!r}")
        state = collection._state
        pending = set(state.rows.overlay.written)
        stored = await self._backend.reads.read(unsent.keys, state.name)
        return stored | pending if state.codec.is_replicated else stored

    async def withdraw(self, mutation: Mutation) -> None:
        """Ask that an unsent write be rejected. It does not wait for that.

        The write still shows until its turn comes, and is then rejected as "withdrawn". If the
        server had it already, or it was on its way there, it stands. This is the way past a write
        that blocks the rest.

        Args:
            mutation: One that `unsent` gave. If it has its outcome by now, nothing happens.

        Raises:
            TypeError: It is no `Mutation`.
        """
        if not isinstance(mutation, Mutation):
            raise TypeError(
                f"withdraw needs a Mutation from unsent(), not {type(mutation).__name__}"
            )
        await self._backend.carry_out(unsent.withdraw, mutation.writer, mutation.number)

    # Rejected writes

    async def rejections(self) -> list[Rejection]:
        """List the writes that the server refused, and that were not retried or dismissed.

        Returns:
            All of them, the oldest first.
        """
        return await self._backend.reads.read(rejections.read_kept)

    def retry(self, rejection: Rejection, *, force: bool = False) -> Write[None]:
        """Queue a rejected write's patches again, as a new write that takes the rejection's place.

        It keeps the mutation's `meta` and `version`, and asks no `on_write` handler.

        Args:
            rejection: One that `rejections` or a `RejectedError` gave.
            force: Leave the patches unchecked, and make each insert a put, so that this write wins.

        Returns:
            A `Write`, which `confirm` takes. Awaiting it gives None.

        Raises:
            TypeError: At the call: it is no `Rejection`.
            ValueError: At the call: this connection has not opened one of its stores. Through the
                await: it was retried or dismissed already, in any process.
            RuntimeError: At the call: it was made inside a transaction.
        """
        mutation = _checked(rejection).mutation
        return Write(self._engine.writer, retrying.retry(self._engine, mutation, force=force))

    async def dismiss(self, rejection: Rejection) -> None:
        """Forget a rejected write for good.

        Args:
            rejection: One that `rejections` or a `RejectedError` gave. If it is gone already,
                nothing happens.

        Raises:
            TypeError: It is no `Rejection`.
        """
        mutation = _checked(rejection).mutation
        await self._backend.carry_out(rejections.let_go, mutation.writer, mutation.number)

    async def close(self) -> None:
        """Stop talking to the remote, which stays open. Closing the connection does this too.

        The stores stay replicated, and writes to them are queued until some process replicates.
        """
        await self._member.close()


def _checked(rejection: object) -> Rejection:
    if not isinstance(rejection, Rejection):
        raise TypeError(f"expected a Rejection from rejections(), not {type(rejection).__name__}")
    return rejection

"""A server in memory, for users' tests."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from localsync._errors import RemoteBlockedError
from localsync._replication.memory_rules import effects_of
from localsync._replication.memory_tables import Tables
from localsync._replication.refusals import WITHDRAWN
from localsync._replication.remote import Page, Pull, Review, checked_review, verdict_of
from localsync._values.codec import decode
from localsync._values.keys import Key, KeyFields, key_fields
from localsync._values.mutations import Mutation, Refusal
from localsync._values.records import RowCodec

PAGE_CHANGES = 1000
PAGE_BYTES = 2**20
LONGEST_WAIT = 60.0


class MemoryRemote:
    """A server in memory, for testing a program that replicates.

    Give the same one to several databases, and they stand for several machines. It decides
    mutations by the same rules as `Postgres`, but has no columns, constraints or scopes: any store
    takes any row. Use it from one thread.

    Args:
        review: An `async def review(mutation)`, the backend's say. It returns None to let the
            mutation pass, a `Refusal`, or a mutation whose patches are applied in its place. It
            sees only undecided mutations, each after those before it were applied, and may see one
            twice. An exception in it fails the push, and rejects nothing.

    Example:
        ```python
        from localsync.replication import MemoryRemote

        server = MemoryRemote()
        server.put("products", {"id": 1, "stock": 5})
        products = await db.collection("products")
        async with db.replicate(server, [products]) as replication:
            await replication.wait_loaded()
            await replication.confirm(products.update(1, {"stock": 4}))
        assert server.rows["products"] == {1: {"id": 1, "stock": 4}}
        ```
    """

    def __init__(self, *, review: Review | None = None) -> None:
        self._review = checked_review(review)
        self._tables = Tables()
        self._keys: dict[str, KeyFields] = {}
        """The key fields of the stores that `put` was used on. A patch does not tell them."""
        self._marks: dict[str, int] = {}
        """The highest number that is decided, for each writer."""
        self._refusals: dict[str, Refusal] = {}
        """By the mutation's id. Any other up to its writer's mark was accepted."""
        self._token = secrets.token_hex(8)
        """Tells this server's cursors from another's."""
        self._offline = False
        self._waiters: set[asyncio.Event] = set()

    @property
    def rows(self) -> dict[str, dict[Any, dict[str, Any]]]:
        """A copy of the rows as they are now: store -> key -> row.

        It lists the stores that have rows, and gives `{}` for any other.
        """
        rows: dict[str, dict[Any, dict[str, Any]]] = defaultdict(dict)
        for entry in self._tables.entries():
            if entry.text is not None:
                rows[entry.store][entry.key] = decode(entry.text)
        return rows

    @property
    def offline(self) -> bool:
        """Set it to stand for an outage: `push`, `pull` and `wait` then raise `ConnectionError`.

        `rows`, `put` and `delete` are the backend's own, and still work.
        """
        return self._offline

    @offline.setter
    def offline(self, offline: bool) -> None:
        self._offline = offline
        self._wake_waiters()

    def put(self, store: str, row: Any, *, key: str | Sequence[str] = "id") -> None:
        """Add a row, or overwrite the one with its key, as the backend would.

        Args:
            store: The name of the store.
            row: A dict with its key fields. It is copied.
            key: The name of the store's key field, or a tuple of them.

        Raises:
            InvalidRowError: The row cannot be stored.
            ValueError: An earlier `put` gave this store other key fields.
        """
        fields = key_fields(key)
        if self._keys.get(store, fields) != fields:
            raise ValueError(f"store {store!r} has the key {self._keys[store]!r}, not {fields!r}")
        row_key, record = RowCodec(store, fields).encode(row)
        self._keys[store] = fields
        self._tables.write(store, row_key, record.text)
        self._wake_waiters()

    def delete(self, store: str, key: Any) -> None:
        """Remove a row, if it is there, as the backend would.

        Args:
            store: The name of the store.
            key: The row's key.
        """
        self._tables.write(store, key, None)
        self._wake_waiters()

    async def push(self, mutations: Sequence[Mutation]) -> list[Refusal | None]:
        """Decide mutations, in order. One that is sent again gets its first answer.

        Args:
            mutations: In the machine's commit order.

        Returns:
            An answer for each: None for accepted.

        Raises:
            ConnectionError: The server is `offline`.
        """
        await self._reach()
        for mutation in mutations:
            if self._is_decided(mutation):
                continue
            verdict = await verdict_of(self._review, mutation) if mutation.patches else WITHDRAWN
            if not self._is_decided(mutation):  # by another push, while the review ran
                self._decide(mutation, verdict)
        return [self._refusals.get(mutation.id) for mutation in mutations]

    async def pull(self, request: Pull) -> Page:
        """Give the changes since a cursor, up to a thousand or about 1 MiB at a time.

        Args:
            request: The stores and the cursor. A cursor from another server resets every store.

        Returns:
            The next page.

        Raises:
            ConnectionError: The server is `offline`.
            RemoteBlockedError: A store's key fields are not those that `put` was given.
        """
        await self._reach()
        self._check_keys(request)
        place = self._read_cursor(request.cursor)
        position, load_began = place or (0, self._tables.head)
        rows: dict[str, list[dict[str, Any]]] = {}
        removed: dict[str, list[Key]] = {}
        changes = size = 0
        more = False
        for entry in self._tables.since(position, request.stores):
            if entry.text is None and entry.position <= load_began:
                continue  # the machine never had that row
            if changes >= PAGE_CHANGES or size >= PAGE_BYTES:
                more = True
                break
            if entry.text is None:
                removed.setdefault(entry.store, []).append(entry.key)
            else:
                rows.setdefault(entry.store, []).append(decode(entry.text))
                size += len(entry.text)
            changes += 1
            position = entry.position

        decided = {}
        if not more:
            position = self._tables.head
            decided = {each: self._marks[each] for each in request.writers if each in self._marks}
        return Page(
            rows=rows,
            removed=removed,
            cursor=[self._token, position, load_began],
            more=more,
            reset=tuple(request.stores) if place is None else (),
            decided=decided,
        )

    async def wait(self, request: Pull) -> None:
        """Return when a pull would bring news, or after a minute.

        Args:
            request: The pull that would be made.

        Raises:
            ConnectionError: The server is `offline`, or goes so meanwhile.
        """
        await self._reach()
        woken = asyncio.Event()
        self._waiters.add(woken)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_WAIT):
                    while not self._offline and not self._has_news(request):
                        woken.clear()
                        await woken.wait()
        finally:
            self._waiters.discard(woken)
        self._check_online()

    async def _reach(self) -> None:
        await asyncio.sleep(0)  # as on a network, so that a loop of calls lets other tasks run
        self._check_online()

    def _check_online(self) -> None:
        if self._offline:
            raise ConnectionError("the MemoryRemote is offline")

    def _check_keys(self, request: Pull) -> None:
        for store, asked in request.stores.items():
            known = self._keys.get(store)
            if known is not None and known != key_fields(asked):
                raise RemoteBlockedError(
                    f"store {store!r} has the key {known!r} on the server and {asked!r} here; "
                    "give `put` and the collection the same `key`"
                )

    def _is_decided(self, mutation: Mutation) -> bool:
        mark = self._marks.get(mutation.writer)
        return mark is not None and mutation.number <= mark

    def _decide(self, mutation: Mutation, verdict: Mutation | Refusal) -> None:
        """The effects, the refusal and the mark change together, since nothing here awaits."""
        if isinstance(verdict, Refusal):
            self._refusals[mutation.id] = verdict
        elif isinstance(outcome := effects_of(verdict.patches, self._tables), Refusal):
            self._refusals[mutation.id] = outcome
        else:
            for (store, key), text in outcome.items():
                self._tables.write(store, key, text)
            self._wake_waiters()
        self._marks[mutation.writer] = mutation.number

    def _read_cursor(self, cursor: object) -> tuple[int, int] | None:
        """The position read up to, and the one at which the load began. None if it is not ours."""
        match cursor:
            case [self._token, int(position), int(load_began)] if position <= self._tables.head:
                return position, load_began
        return None

    def _has_news(self, request: Pull) -> bool:
        place = self._read_cursor(request.cursor)
        if place is None:
            return True
        position, _ = place
        return next(self._tables.since(position, request.stores), None) is not None

    def _wake_waiters(self) -> None:
        for woken in self._waiters:
            woken.set()

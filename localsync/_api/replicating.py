"""What `Database.replicate` returns, and the checks of its arguments."""

import math
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Any

from localsync._api.awaitables import Deferred
from localsync._api.collection import Collection
from localsync._api.replication import Replication
from localsync._backends.sqlite.backend import SqliteBackend
from localsync._replication.line import Line, check_remote
from localsync._replication.member import Member
from localsync._replication.remote import Remote
from localsync._state.collection import CollectionState
from localsync._storage.replicated.membership import Membership, has_rules
from localsync._values.codec import encode
from localsync._values.keys import key_names
from localsync._values.patching import Merge, Merges


class Replicating(Deferred[Replication]):
    """A replication about to start, as `db.replicate` returns it. Nothing happens until it is used.

    Await it for the `Replication`, or use `async with` to have that closed at the end. Leaving the
    block does not wait for the server: `sync` first, if you want that.
    """

    async def __aenter__(self) -> Replication:
        """Start replicating, and give the `Replication`."""
        self._replication = await self
        return self._replication

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Close the replication. Unsent writes stay queued.

        Args:
            kind: The class of the block's exception, or None.
            error: That exception, which is never suppressed.
            traceback: Its traceback.
        """
        await self._replication.close()


def replicate(
    backend: SqliteBackend,
    version: int,
    remote: Remote,
    collections: Iterable[Collection[Any]],
    merge: Mapping[str, Mapping[str, str]] | None,
    identity: str | None,
    poll: float,
) -> Replicating:
    check_remote(remote)
    states = _states(backend, collections)
    if identity is not None and not isinstance(identity, str):
        raise TypeError(f"identity must be a str, not {type(identity).__name__}")
    if isinstance(poll, bool) or not isinstance(poll, int | float):
        raise TypeError(f"poll must be a number of seconds, not {poll!r}")
    if math.isnan(poll) or poll <= 0:
        raise ValueError(f"poll must be more than 0 seconds, not {poll!r}")
    asked = Membership(
        stores=list(states),
        merges=None if merge is None else _merges(merge, states),
        identity=None if identity is None else encode(identity),
        version=version,
    )

    async def start() -> Replication:
        backend.engine.check_open()
        for state in states.values():
            state.check_open()
            await backend.define(state)
        backend.engine.check_open()
        member = Member(backend, Line(remote), asked, poll)
        await member.until_joined()
        return Replication(backend, member)

    return Replicating(start)


def _states(
    backend: SqliteBackend, collections: Iterable[Collection[Any]]
) -> dict[str, CollectionState]:
    if isinstance(collections, Collection | str):
        raise TypeError("collections must be a list of collections, such as [todos]")
    states = {}
    for collection in collections:
        if not isinstance(collection, Collection):
            raise TypeError(f"expected a collection, as db.collection gives, not {collection!r}")
        state = collection._state
        if state.publisher is not backend.engine.publisher:
            raise ValueError(f"collection {state.name!r} is not one of this connection's")
        if backend.stores.declarations[state.name].wanted.rules:  # or they would be added first
            raise has_rules(state.name)
        states[state.name] = state
    return states


def _merges(merge: object, states: Mapping[str, CollectionState]) -> Merges:
    if not isinstance(merge, Mapping):
        raise TypeError(f'merge must be like {{"products": {{"stock": "add"}}}}, not {merge!r}')
    for store in merge:
        if store not in states:
            raise ValueError(f"merge names the store {store!r}, which is not among the collections")
    return {store: _merge(fields, states[store]) for store, fields in merge.items()}


def _merge(fields: object, state: CollectionState) -> Merge:
    if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in fields):
        raise TypeError(f'merge[{state.name!r}] must be like {{"stock": "add"}}, not {fields!r}')
    for name, mode in fields.items():
        if mode not in ("add", "last"):
            raise ValueError(f'the merge of {name!r} must be "add" or "last", not {mode!r}')
        if name in key_names(state.codec.key):
            raise ValueError(f"{name!r} is a key field of {state.name!r}, so it cannot be merged")
    return dict(fields)

"""How large a write to a replicated store may be.

A mutation is applied whole, so it travels in one request, and a gateway bounds those. One that is
larger would hold up the outbox for ever. The limit binds whatever the remote is, since a process
that writes may not know it.
"""

from collections.abc import Sequence
from uuid import UUID

from localsync._errors import InvalidRowError
from localsync._values.codec import encode
from localsync._values.journal import Journal
from localsync._values.packing import PackedPatch

LARGEST_REQUEST = 64 * 2**20

# At least what `_http/protocol.py` puts around a lone mutation, and around a patch's values.
_AROUND_A_MUTATION = 1024
_AROUND_A_PATCH = 100


def head_size(meta: bytes | None) -> int:
    """What a mutation takes before its first patch."""
    return _AROUND_A_MUTATION + len(meta or b"")


def add_sizes(size: int, patches: Sequence[PackedPatch]) -> int:
    """The size of a mutation with these patches too. Raises `InvalidRowError` past the limit."""
    store, around = None, 0
    for patch in patches:
        if patch.store is not store:
            store, around = patch.store, _AROUND_A_PATCH + len(encode(patch.store))
        size += around + _key_size(patch.key)
        size += len(patch.set or b"") + len(patch.add or b"") + len(patch.expect or b"")
        if size > LARGEST_REQUEST:
            raise _too_large(patch.store)
    return size


def may_be_too_large(journal: Journal) -> bool:
    """A quick look, with no patch made. A row's text holds its key, and its old or new values."""
    size = head_size(journal.meta)
    for call in journal.calls:
        size += len(call.changes) * (_AROUND_A_PATCH + len(call.store))
        for key, new in call.changes.items():
            old = call.found[key]
            if old is not None:
                size += 2 * len(old.text)
            if new is not None:
                size += 2 * len(new.text)
    return size > LARGEST_REQUEST


def _key_size(key: object) -> int:
    """The usual kinds are not encoded, as every replicated write comes by here."""
    if type(key) is int:
        return 20
    if type(key) is UUID:
        return 51
    if type(key) is str and key.isascii() and key.isalnum():
        return len(key) + 2
    return len(encode(key))


def _too_large(store: str) -> InvalidRowError:
    return InvalidRowError(
        f"store {store!r} is replicated, and this write is larger than the limit of 64 MiB that "
        "can be sent as one; nothing was stored, so make it as several smaller writes",
        store=store,
    )

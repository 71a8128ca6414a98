"""How large a write to a replicated store may be.

A mutation is applied whole, so it travels in one request, and a gateway bounds those. One that is
larger would hold up the outbox for ever. The limits bind whatever the remote is, since a process
that writes may not know it.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from uuid import UUID

from localsync._errors import InvalidRowError
from localsync._values.codec import encode
from localsync._values.journal import Journal
from localsync._values.keys import Key
from localsync._values.limits import count_brackets
from localsync._values.packing import PackedPatch

LARGEST_REQUEST = 64 * 2**20
MOST_BRACKETS = 4_000_000
"""A list takes two bytes to send, and a hundred to read."""
LIGHT = 2**16
"""A `rough_size` below this is far from both limits, as that of nearly every write is."""

# At least what `_http/protocol.py` puts around a lone mutation, and around a patch's values.
_BYTES_AROUND_A_MUTATION = 1024
_BRACKETS_AROUND_A_MUTATION = 10
_BYTES_AROUND_A_PATCH = 100

_LIKE_A_UUID = encode(UUID(int=0))
_name = lru_cache(maxsize=256)(encode)


class Scales:
    """What one mutation weighs so far."""

    __slots__ = ("_brackets", "_bytes")

    def __init__(self, meta: bytes | None = None) -> None:
        self._bytes = _BYTES_AROUND_A_MUTATION
        self._brackets = _BRACKETS_AROUND_A_MUTATION
        if meta is not None:
            self._bytes += len(meta)
            self._brackets += count_brackets(meta)

    def add(self, patches: Sequence[PackedPatch]) -> None:
        """Raises `InvalidRowError` past a limit."""
        for patch in patches:
            parts = _name(patch.store), _key(patch.key), patch.set, patch.add, patch.expect
            text = b"".join(filter(None, parts))
            self._bytes += _BYTES_AROUND_A_PATCH + len(text)
            self._brackets += 1 + count_brackets(text)
            if self._bytes > LARGEST_REQUEST:
                raise _too_large(patch.store, "is larger than the limit of 64 MiB")
            if self._brackets > MOST_BRACKETS:
                raise _too_large(patch.store, "has more than the 4 million lists and dicts")


def rough_size(journal: Journal) -> int:
    """Quick to tell, with no patch made. A row's text holds its key, and its old or new values."""
    size = len(journal.meta or b"")
    for call in journal.calls:
        for key, new in call.changes.items():
            old = call.found[key]
            size += _BYTES_AROUND_A_PATCH + len(call.store)
            size += (0 if old is None else len(old.text)) + (0 if new is None else len(new.text))
    return size


def may_be_too_large(journal: Journal, size: int) -> bool:
    """From its `rough_size`. A patch can hold a text twice: as its key, and among its fields."""
    if 2 * size > LARGEST_REQUEST:
        return True
    return (
        2 * size > MOST_BRACKETS and 2 * sum(map(count_brackets, _texts(journal))) > MOST_BRACKETS
    )


def _texts(journal: Journal) -> Iterator[bytes]:
    yield journal.meta or b""
    for call in journal.calls:
        for key, new in call.changes.items():
            yield from (row.text for row in (call.found[key], new) if row is not None)


def _key(key: Key) -> bytes:
    """The usual kinds have shortcuts, as a write may have many rows."""
    if type(key) is int:
        return b"%d" % key
    if type(key) is UUID:
        return _LIKE_A_UUID
    if type(key) is str and key.isascii() and key.replace("-", "").isalnum():
        return b'"%b"' % key.encode()
    return encode(key)


def _too_large(store: str, problem: str) -> InvalidRowError:
    return InvalidRowError(
        f"store {store!r} is replicated, and this write {problem} that can be sent as one; "
        "nothing was stored, so make it as several smaller writes",
        store=store,
    )

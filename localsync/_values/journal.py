"""What one run of a write did to replicated stores, call by call. Patches are made from it."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec

from localsync._values.codec import Fault, encode
from localsync._values.keys import Key
from localsync._values.packing import PackedPatch
from localsync._values.records import Record

Verb: TypeAlias = Literal["insert", "put", "update", "edit", "delete", "replace", "retry"]
"""An "update" is by a mapping of fields, and an "edit" by a function."""

_READ_NOTHING: tuple[Verb, ...] = ("put", "update", "delete")


class Call(msgspec.Struct, frozen=True):
    store: str
    verb: Verb
    changes: Mapping[Key, Record | None]
    found: Mapping[Key, Record | None]
    """The store's rows before the write's first call. It has at least those in `changes`, and
    gains others while the write runs."""


class Resend(msgspec.Struct, frozen=True):
    """A rejected mutation's patches, to be queued in the place of those that the calls imply."""

    writer: str
    number: int
    version: int
    patches: Sequence[PackedPatch]


class Journal(msgspec.Struct):
    calls: list[Call] = []
    is_transaction: bool = False
    meta: bytes | None = None
    resend: Resend | None = None
    is_light: bool = False
    """Whether it is known to be far from too large to send, so the outbox need not weigh it."""

    @property
    def is_bare(self) -> bool:
        """Whether it is one call, which cannot have made its values from the stored ones."""
        if self.is_transaction or len(self.calls) != 1:
            return False
        return self.calls[0].verb in _READ_NOTHING


NO_JOURNAL = Journal()
"""That of every run which needs none. It stays empty."""


def encode_meta(meta: object) -> bytes | None:
    """Check and copy a transaction's `meta=`."""
    if meta is None:
        return None
    if not isinstance(meta, dict):
        raise TypeError(f"meta must be a dict, not {type(meta).__name__}")
    try:
        return encode(meta)
    except Fault as fault:
        raise ValueError(f"meta is stored as a row is, and {fault}") from fault.__cause__

"""Which transactions ended between two moments.

A position in the log will not do for a cursor, since a transaction can commit long after later ones
have. A snapshot names those that were still open, so each is looked for until it has ended.
"""

from typing import Annotated, Self, TypeAlias

import msgspec

Xid: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Span: TypeAlias = tuple[int, int]
"""The transaction ids from one up to, and without, the other."""


class Snapshot(msgspec.Struct, frozen=True, array_like=True):
    """The limits are for one that comes back in a cursor."""

    next: Xid
    """No transaction from this one on had ended."""
    open: Annotated[frozenset[Xid], msgspec.Meta(max_length=20_000)]
    """Those below it that had not."""

    @classmethod
    def parse(cls, text: str) -> Self:
        _, next_xid, open_xids = text.split(":")
        return cls(int(next_xid), frozenset(int(xid) for xid in open_xids.split(",") if xid))

    @property
    def oldest_unseen(self) -> int:
        return min([self.next, *self.open])

    def sees(self, xid: int) -> bool:
        return xid < self.next and xid not in self.open


def ended_between(earlier: Snapshot, later: Snapshot) -> list[Span]:
    """In order. The spans leave out what is still open, as its entries may be many."""
    spans = [(xid, xid + 1) for xid in sorted(earlier.open) if later.sees(xid)]
    start = earlier.next
    for gap in [*sorted(later.open), later.next]:
        if gap >= start:
            spans.append((start, gap))
            start = gap + 1
    return [(low, high) for low, high in spans if low < high]

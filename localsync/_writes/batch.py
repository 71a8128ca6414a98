"""Writes that share a commit, and what they add up to."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from localsync._state.backend import Needs
from localsync._state.collection import CollectionState
from localsync._state.extents import Extent
from localsync._values.keys import Key
from localsync._values.records import Record, same
from localsync._writes.pending import PendingWrite
from localsync._writes.touch import Touch

_MOST_SEARCHES = 32  # for one batch, as they run under the write lock


class Effect(msgspec.Struct, eq=False):
    """What a batch does to one collection, and what it depends on there."""

    fingerprint: int
    """Of the committed rows with `layers` on top."""
    reads: dict[Key, Record | None]
    """The committed rows, as it takes them to be."""
    layers: list[Touch] = []
    writes: dict[Key, Record | None] = {}
    scanned: bool = False
    wanted_whole: bool = False
    wanted_count: bool = False

    @property
    def each_write(self) -> list[Mapping[Key, Record | None]]:
        each: list[Mapping[Key, Record | None]] = []
        for layer in self.layers:
            if layer.is_shared:
                each += [{key: record} for key, record in layer.writes.items()]
            elif layer.writes:
                each.append(layer.writes)
        return each

    @property
    def growth(self) -> int:
        """The rows that it adds, less those that it removes."""
        reads = self.reads
        return sum((new is not None) - (reads[key] is not None) for key, new in self.writes.items())


class Batch:
    def __init__(self) -> None:
        self.writes: list[PendingWrite] = []
        self.effects: dict[CollectionState, Effect] = {}
        self.lacks_rows = False
        """Whether it cannot be stored as it is, and only asks for what it `needs`."""
        self.replacement: tuple[CollectionState, Mapping[Key, Record]] | None = None
        """The store that it replaces, and the new rows."""
        self.is_full = False
        self._extents: dict[Extent, CollectionState] = {}

    @property
    def size(self) -> int:
        """The number of its writes, with those that ride."""
        return sum(1 + len(write.riders or ()) for write in self.writes)

    def fingerprint(self, state: CollectionState) -> int:
        """Of what lies beneath the next write to be added."""
        effect = self.effects.get(state)
        return state.rows.cache.mark if effect is None else effect.fingerprint

    def add(self, write: PendingWrite) -> None:
        """The write must hold on top of the batch so far."""
        self.writes.append(write)
        prediction = write.prediction
        if prediction.blind:
            self.lacks_rows = True
        if write.replacement is not None and write.owner is not None and prediction.error is None:
            self.replacement = write.owner, write.replacement
        for state, touch in prediction.touches.items():
            effect = self.effects.get(state)
            if effect is None:
                effect = self.effects[state] = Effect(state.rows.cache.mark, dict(touch.reads))
            elif effect.reads.keys().isdisjoint(touch.reads.keys()):
                effect.reads.update(touch.reads)
            else:
                self._merge_reads(effect, touch)
            effect.layers.append(touch)
            if touch.scanned:
                effect.scanned = True
            if prediction.blind:
                effect.wanted_whole |= touch.wants_whole
                effect.wanted_count |= touch.counted
                self._extents |= dict.fromkeys(touch.asked, state)
                self.is_full = len(self._extents) >= _MOST_SEARCHES
            if touch.writes:
                effect.writes.update(touch.writes)
                effect.fingerprint ^= touch.mark

    def needs(self) -> Needs:
        needs = Needs()
        for state, effect in self.effects.items():
            if state.rows.cache.complete and not state.on_demand:
                continue
            extents = [extent for extent, owner in self._extents.items() if owner is state]
            whole, count = effect.wanted_whole, effect.wanted_count
            needs.add(state, effect.reads, extents, whole=whole, count=count)
        return needs

    def _merge_reads(self, effect: Effect, touch: Touch) -> None:
        for key, seen in touch.reads.items():
            first_seen = effect.reads.setdefault(key, seen)
            if first_seen is not seen and key not in effect.writes and not same(first_seen, seen):
                # Two writes assume different things of a row that memory lacks, and storage would
                # check only the first.
                self.lacks_rows = True


def next_to_share_a_commit(writes: Iterable[PendingWrite]) -> Iterator[PendingWrite]:
    """A `clear` or a `replace` commits alone, so a batch ends before one, or is one."""
    for position, write in enumerate(writes):
        if write.replacement is not None:
            if position == 0:
                yield write
            return
        yield write

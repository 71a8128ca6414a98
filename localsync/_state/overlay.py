"""The pending writes to one collection, as layers in the order in which they will commit.

They are indexed by key. So finding what a write sees beneath it, or which writes are built on it,
costs by the keys that it uses, however many other writes are pending.
"""

import random
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Protocol, TypeAlias

from localsync._values.keys import Key
from localsync._values.records import Record

Changes: TypeAlias = Mapping[Key, Record | None]
"""Rows by key, with None for "no row"."""

TOP = 2**62
"""An order above that of any layer."""

new_mark = partial(random.Random().getrandbits, 62)
"""A number that stands for some rows. The marks of the committed rows and of some layers, joined by
`^`, are a *fingerprint*: the same one means the same rows, so a scan need not be compared."""

_order = attrgetter("order")


class Layer(Protocol):
    """What one pending write did to this collection. Once laid, only the topmost gains rows."""

    order: int
    mark: int
    reads: dict[Key, Record | None]
    """Every key that it wrote is among these."""
    writes: dict[Key, Record | None]
    scanned: bool
    """Whether it read the collection as a whole, and so depends on every row."""
    blind: bool
    """Whether it lacked rows, and so has yet to write what it will."""


class _Stacks(dict[Key, list[Layer]]):
    """For each key, some layers in order."""

    def add(self, keys: Iterable[Key], layer: Layer) -> None:
        # Keys with only this layer share one list, or a large write would make one for each row.
        # So a list of one is never changed.
        alone = [layer]
        for key in keys:
            stack = self.setdefault(key, alone)
            if stack is not alone:
                if len(stack) == 1:
                    stack = self[key] = stack.copy()
                _insert(stack, layer)

    def exchange(self, key: Key, layer: Layer) -> None:
        """Put a layer in the place of the one with its order."""
        stack = self[key]
        if len(stack) == 1:
            self[key] = [layer]
        else:
            stack[bisect_left(stack, layer.order, key=_order)] = layer

    def remove(self, keys: Iterable[Key], layer: Layer) -> None:
        for key in keys:
            stack = self[key]
            if len(stack) == 1:
                del self[key]
            else:
                _remove(stack, layer)


class Overlay:
    def __init__(self) -> None:
        self._layers: list[Layer] = []
        self._scanners: list[Layer] = []
        self._writers = _Stacks()
        self._readers = _Stacks()
        """Under each key, the layers that read it and did not write it."""
        self.written = self._writers.keys()
        """The keys that have a pending write."""
        self.horizon = TOP
        """Layers above this order are out of sight, while a write below them scans."""
        self.mark = 0
        """The joined marks of the layers in sight that write anything."""

    def add(self, layer: Layer) -> bool:
        """True if it is the topmost, and in sight."""
        is_last = _insert(self._layers, layer)
        in_sight = layer.order <= self.horizon
        if layer.scanned:
            _insert(self._scanners, layer)
        if len(layer.reads) > len(layer.writes):
            self._readers.add(layer.reads.keys() - layer.writes.keys(), layer)
        if layer.writes:
            self._writers.add(layer.writes, layer)
            if in_sight:
                self.mark ^= layer.mark
        return is_last and in_sight

    def add_row(self, layer: Layer, key: Key) -> None:
        """The topmost layer has come to write this too. Its mark can stay: no one has seen it."""
        if key in self._writers:
            self._writers.add([key], layer)
        else:
            self._writers[key] = [layer]

    def exchange(self, old: Layer, new: Layer) -> None:
        """`new` is the same write's, run again. Mostly it has the same keys and places."""
        keys = old.writes.keys()
        if not (keys == new.writes.keys() and _only_writes(old) and _only_writes(new)):
            self.remove(old)
            self.add(new)
            return
        self._layers[bisect_left(self._layers, old.order, key=_order)] = new
        for key in keys:
            self._writers.exchange(key, new)
        if new.order <= self.horizon:
            self.mark ^= old.mark ^ new.mark

    def remove_lowest(self, layers: Sequence[Layer]) -> None:
        if len(layers) == len(self._layers):  # as is usual, and then no key need be looked up
            for index in (self._layers, self._scanners, self._writers, self._readers):
                index.clear()
            self.mark = 0
        else:
            for layer in reversed(layers):  # which moves the fewest entries of the lists
                self.remove(layer)

    def remove(self, layer: Layer) -> None:
        _remove(self._layers, layer)
        if layer.scanned:
            _remove(self._scanners, layer)
        if len(layer.reads) > len(layer.writes):
            self._readers.remove(layer.reads.keys() - layer.writes.keys(), layer)
        if layer.writes:
            self._writers.remove(layer.writes, layer)
            if layer.order <= self.horizon:
                self.mark ^= layer.mark

    def move_horizon(self, horizon: int) -> list[Key]:
        """Give the keys of the layers that come into sight, or go out of it."""
        low, high = sorted((self.horizon, horizon))
        self.horizon = horizon
        keys: list[Key] = []
        for layer in _between(self._layers, low, high):
            if layer.writes:
                self.mark ^= layer.mark
                keys += layer.writes
        return keys

    def mark_before(self, order: int) -> int:
        mark = 0
        for layer in _between(self._layers, 0, order - 1):
            if layer.writes:
                mark ^= layer.mark
        return mark

    def overwritten_before(self, order: int) -> dict[Key, Record | None]:
        """The committed rows that the layers below this order write, as those read them."""
        lowest = ((key, stack[0]) for key, stack in self._writers.items())
        return {key: layer.reads[key] for key, layer in lowest if layer.order < order}

    def has_blind_before(self, order: int) -> bool:
        below = range(bisect_left(self._layers, order, key=_order))
        return any(self._layers[position].blind for position in reversed(below))

    def last_before(self, order: int) -> Layer | None:
        return _last_before(self._layers, order)

    def last_writer_before(self, order: int, key: Key) -> Layer | None:
        stack = self._writers.get(key)
        return None if stack is None else _last_before(stack, order)

    def readers_after(self, order: int, key: Key) -> Iterator[Layer]:
        """The layers that see this key as it is at `order`: up to the next that writes it."""
        writers = self._writers.get(key, [])
        position = bisect_right(writers, order, key=_order)
        end = TOP
        if position < len(writers):
            end = writers[position].order
            yield writers[position]
        yield from _between(self._readers.get(key, []), order, end)

    def scanners_after(self, order: int) -> list[Layer]:
        return _between(self._scanners, order, TOP)


def _only_writes(layer: Layer) -> bool:
    """Whether it writes something, and depends on no other row."""
    return not layer.scanned and bool(layer.writes) and len(layer.reads) == len(layer.writes)


def _insert(layers: list[Layer], layer: Layer) -> bool:
    """True if it went last, as most do."""
    if layers and layer.order < layers[-1].order:
        insort(layers, layer, key=_order)
        return False
    layers.append(layer)
    return True


def _remove(layers: list[Layer], layer: Layer) -> None:
    position = bisect_left(layers, layer.order, key=_order)
    assert layers[position] is layer
    del layers[position]


def _last_before(layers: list[Layer], order: int) -> Layer | None:
    if layers and layers[-1].order < order:
        return layers[-1]
    position = bisect_left(layers, order, key=_order)
    return layers[position - 1] if position else None


def _between(layers: list[Layer], above: int, up_to: int) -> list[Layer]:
    return layers[bisect_right(layers, above, key=_order) : bisect_right(layers, up_to, key=_order)]

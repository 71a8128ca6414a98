"""Doing a long job on the event loop in slices, so that other tasks get their turns."""

import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS = 0.03
"""That a slice should take. Shorter ones slow a group-by, which goes over its groups in each."""
_FEWEST = 16
_FIRST = 256
_MOST = 32_768

TURNS_BETWEEN_SLICES = 4
"""A timer or a socket takes several turns to wake its task, which must not each cost a slice."""


class Pace:
    """How many rows make a slice. Rows differ a hundredfold in cost, so it goes by the last one."""

    def __init__(self, *, warily: bool = False) -> None:
        """`warily` is for rows that may each hold many others, as those of a `collect` do."""
        self.rows = _FEWEST if warily else _FIRST
        self._began = time.perf_counter()

    def begin_slice(self) -> None:
        self._began = time.perf_counter()

    def end_slice(self) -> None:
        elapsed = time.perf_counter() - self._began
        fitting = self.rows * _SECONDS / max(elapsed, _SECONDS / 4)
        self.rows = max(_FEWEST, min(int(fitting), _MOST))

    async def pause(self) -> None:
        """Between two slices. It goes straight on after a few rows that took no time."""
        import asyncio  # whoever gets here has it, and a blocking program must not wait for it

        was_a_taste = self.rows < _FIRST and time.perf_counter() - self._began < _SECONDS / 4
        self.end_slice()
        if not was_a_taste:
            for _ in range(TURNS_BETWEEN_SLICES):
                await asyncio.sleep(0)
        self.begin_slice()


async def in_slices(items: Iterable[T]) -> AsyncIterator[list[T]]:
    """The items, as many at a time as the caller gets through in a slice. A few take no pause."""
    remaining = iter(items)
    pace = Pace(warily=True)
    while taken := list(islice(remaining, pace.rows)):
        yield taken
        if len(taken) == pace.rows:
            await pace.pause()


async def in_sorted_slices(
    items: Iterable[T], order: Callable[[T], Any] | None
) -> AsyncIterator[list[T]]:
    """The same in order, with the sorting done in slices too."""
    by: Any = order
    runs = [sorted(some, key=by) async for some in in_slices(items)]
    async for some in in_slices(heapq.merge(*runs, key=by)):
        yield some


async def free_in_slices(rows: list[Any]) -> None:
    """Take rows out of the last list that holds them. Freeing many at once is a stall too."""
    pace = Pace()
    while len(rows) > max(pace.rows, _FIRST):
        del rows[-pace.rows :]
        await pace.pause()

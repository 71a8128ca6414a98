"""A collection's changes, for code that awaits."""

import asyncio
from collections import deque
from itertools import islice
from typing import Generic, Self, TypeVar

from localsync._query.pace import Pace
from localsync._query.table import Delta
from localsync._state.changes import Change, describe
from localsync._state.home import Home
from localsync._values.keys import Key
from localsync._values.records import Record, RowCodec, same

T = TypeVar("T")


class Stream(Generic[T]):
    """While its reader is slow, it holds one change for each key."""

    def __init__(self, codec: RowCodec, home: Home) -> None:
        self._codec = codec
        self._home = home
        self._merged: Delta = {}
        self._was_reset = False
        self._taken: deque[tuple[Key, tuple[Record | None, Record | None]]] = deque()
        self._described: list[Change[T]] = []
        """With `_taken`, the batch that is being made. It outlasts a reader who is cancelled."""
        self._ended = False
        self._error: Exception | None = None
        self._news = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Change[T]]:
        while True:
            changes = await self._next_batch()
            if changes:
                return changes
            if self._merged or self._was_reset:  # which came between two slices
                continue
            if self._ended:
                raise self._error or StopAsyncIteration
            self._home.check()  # no other loop would be woken
            self._news.clear()
            await self._news.wait()

    def hear(self, delta: Delta | None) -> None:
        self._news.set()
        if delta is None:
            self._merged = {}
            self._was_reset = True
            return
        if not self._merged:
            self._merged = delta.copy()
            return
        for key, (old, new) in delta.items():
            if key in self._merged:
                old, _ = self._merged.pop(key)
            if not same(old, new):
                self._merged[key] = old, new

    def end(self, error: Exception | None) -> None:
        if not self._ended:
            self._ended = True
            self._error = error
            self._news.set()

    async def _next_batch(self) -> list[Change[T]]:
        """A large one is made in slices. What is heard meanwhile goes into the one after it."""
        if not self._taken:
            self._described = describe(self._codec, None) if self._was_reset else []
            self._taken = deque(self._merged.items())
            self._merged = {}
            self._was_reset = False
        pace = Pace()
        while self._taken:
            some = dict(islice(self._taken, pace.rows))
            self._described += describe(self._codec, some)
            for _ in some:
                self._taken.popleft()
            if self._taken:
                await pace.pause()
        changes, self._described = self._described, []
        return changes

"""A collection's changes, for code that awaits."""

import asyncio
from typing import Generic, Self, TypeVar

from localsync._query.table import Delta
from localsync._state.changes import Change, describe
from localsync._state.home import Home
from localsync._values.records import RowCodec, same

T = TypeVar("T")


class Stream(Generic[T]):
    """While its reader is slow, it holds one change for each key."""

    def __init__(self, codec: RowCodec, home: Home) -> None:
        self._codec = codec
        self._home = home
        self._merged: Delta = {}
        self._was_reset = False
        self._ended = False
        self._error: Exception | None = None
        self._news = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Change[T]]:
        while True:
            changes = self._take()
            if changes:
                return changes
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

    def _take(self) -> list[Change[T]]:
        changes = describe(self._codec, None) if self._was_reset else []
        changes += describe(self._codec, self._merged)
        self._merged = {}
        self._was_reset = False
        return changes

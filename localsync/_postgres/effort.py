"""Telling the work that would stall a gateway's other requests, and keeping it off the loop."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime
from sys import getsizeof
from types import NoneType
from typing import Any, TypeVar
from uuid import UUID

from localsync._values.mutations import Patch

T = TypeVar("T")

LARGE = 2**18
"""The weight of patches that take some milliseconds to plan."""

_BARE_PATCH = 128
_BARE_VALUE = 32
_SMALL = frozenset([NoneType, bool, float, datetime, UUID])


def weigh(patches: Sequence[Patch]) -> int:
    """About the bytes that they take in memory. It stops past `LARGE`, so it is quick itself."""
    weight = _BARE_PATCH * len(patches)
    for patch in patches:
        values = [patch.key, *patch.set.values(), *patch.add.values(), *patch.expect.values()]
        for value in values:
            weight += _BARE_VALUE
            if type(value) is int:  # the usual kinds are spared `getsizeof`, which is slow
                weight += value.bit_length() // 8
            elif type(value) is str:
                weight += len(value)
            elif type(value) not in _SMALL:
                weight += getsizeof(value)
                if weight <= LARGE:
                    values += _parts(value)
            if weight > LARGE:
                return weight
    return weight


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list | tuple) else ()


async def in_a_thread_if_large(weight: int, function: Callable[..., T], *args: Any) -> T:
    return await asyncio.to_thread(function, *args) if weight > LARGE else function(*args)

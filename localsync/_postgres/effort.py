"""Telling the work that would stall a gateway's other requests, and keeping it off the loop."""

import asyncio
from collections.abc import Callable, Sequence
from sys import getsizeof
from typing import Any, TypeVar

from localsync._values.mutations import Patch

T = TypeVar("T")

LARGE = 2**18
"""The weight of patches that take some milliseconds to plan."""

_BARE_PATCH = 128
_SEQUENCES = (list, tuple)


def weigh(patches: Sequence[Patch]) -> int:
    """About the bytes that they take in memory. It stops past `LARGE`, so it is quick itself."""
    weight = _BARE_PATCH * len(patches)
    for patch in patches:
        values = [patch.key, *patch.set.values(), *patch.add.values(), *patch.expect.values()]
        for value in values:
            weight += getsizeof(value)
            if weight > LARGE:
                return weight
            if isinstance(value, _SEQUENCES):
                values += value
            elif isinstance(value, dict):
                values += [*value, *value.values()]
    return weight


async def in_a_thread_if_large(weight: int, function: Callable[..., T], *args: Any) -> T:
    return await asyncio.to_thread(function, *args) if weight > LARGE else function(*args)

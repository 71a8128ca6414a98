"""Reading a value that someone else has sent, who may have made it to be slow to read.

A set or a dict takes quadratic time to fill with members that share a hash, and hashes of numbers
are easily chosen. No thread could be interrupted meanwhile.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from localsync._values.codec import READERS, decode, untagger

_MOST_WITH_ONE_HASH = 200
"""It does not come about by chance. Of all the powers of two that a float holds, 35 share one."""


def _check_hashes(members: Iterable[Any]) -> None:
    if max(Counter(map(hash, members)).values()) > _MOST_WITH_ONE_HASH:
        raise ValueError("too many members of a set or a dict have one hash")


def _set_reader(kind: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read(members: Any) -> Any:
        if len(members) > _MOST_WITH_ONE_HASH:
            _check_hashes(members)
        return kind(members)

    return read


def _read_dict(pairs: Any) -> dict[Any, Any]:
    if len(pairs) > _MOST_WITH_ONE_HASH:
        _check_hashes(key for key, _ in pairs)
    return dict(pairs)


_untag = untagger(
    READERS | {"set": _set_reader(set), "frozenset": _set_reader(frozenset), "dict": _read_dict}
)


def decode_foreign(text: bytes) -> Any:
    """As `decode`."""
    return decode(text, _untag)

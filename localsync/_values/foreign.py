"""Reading a value that someone else has sent, who may have made it to be slow to read.

Members of a set, or keys of a dict, are compared where they share a hash, and hashes of numbers are
easily chosen. Many such members take quadratic time, and so does one long int that meets a Decimal.
No other thread can run meanwhile.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from localsync._values.codec import READERS, decode, untagger

_MOST_WITH_ONE_HASH = 1000
_LONGEST_COMPARED = 4096  # bits


class Colliding(ValueError):
    """The cause of the `Fault` for such a set or dict."""


def _check_hashes(members: Sequence[Any]) -> None:
    hashes = list(map(hash, members))
    counts = Counter(hashes)
    if len(counts) == len(hashes):
        return
    if max(counts.values()) > _MOST_WITH_ONE_HASH:
        raise Colliding
    sharing = [
        (key, member) for key, member in zip(hashes, members, strict=True) if counts[key] > 1
    ]
    of_long_ints = {key for key, member in sharing if any(map(_is_long_int, _scalars(member)))}
    for key, member in sharing:
        if key in of_long_ints and any(isinstance(each, Decimal) for each in _scalars(member)):
            raise Colliding


def _scalars(member: object) -> Iterator[object]:
    if isinstance(member, tuple | frozenset):
        for item in member:
            yield from _scalars(item)
    else:
        yield member


def _is_long_int(value: object) -> bool:
    return isinstance(value, int) and value.bit_length() > _LONGEST_COMPARED


def _set_reader(kind: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read(members: Any) -> Any:
        _check_hashes(members)
        return kind(members)

    return read


def _read_dict(pairs: Any) -> dict[Any, Any]:
    _check_hashes([key for key, _ in pairs])
    return dict(pairs)


_untag = untagger(
    READERS | {"set": _set_reader(set), "frozenset": _set_reader(frozenset), "dict": _read_dict}
)


def decode_foreign(text: bytes) -> Any:
    """As `decode`."""
    return decode(text, _untag)

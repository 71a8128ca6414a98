"""Carrying the stored fields that a schema does not know through an edit."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from localsync._values.codec import encode
from localsync._values.limits import Fault


def keep_unknown(
    stored: Any, before: Any, edited: Any, after: Any, sources: Mapping[int, Any]
) -> Any:
    """`after`, with the parts of `stored` that the schema left out of `before`, at any depth.

    These are one plain value as it is stored, as the schema read it, as the edit left it and as
    the schema then validated it. `sources` gives the draft's object behind each part of the
    middle two.
    """
    if isinstance(stored, dict) and isinstance(before, dict) and isinstance(after, dict):
        edited = edited if isinstance(edited, dict) else after
        return {name: value for name, value in stored.items() if name not in before} | {
            name: keep_unknown(stored.get(name), before.get(name), edited.get(name), value, sources)
            for name, value in after.items()
        }
    sequences = all(isinstance(value, list | tuple) for value in (stored, before, after))
    if not sequences or len(stored) != len(before) or _text(stored) == _text(before):
        return after
    if not _in_step(edited, after):
        edited = after
    origins = _origins(before, edited, sources)
    return type(after)(
        keep_unknown(stored[origins[i]], before[origins[i]], edited[i], item, sources)
        if i in origins
        else item
        for i, item in enumerate(after)
    )


def _in_step(edited: Any, after: Any) -> bool:
    """Whether validation left the items in their places, as far as can be told."""
    if not isinstance(edited, list | tuple) or len(edited) != len(after):
        return False
    texts = set(map(_text, edited))
    return all(
        _text(old) == _text(new) or _text(new) not in texts
        for old, new in zip(edited, after, strict=True)
    )


def _origins(before: Any, edited: Any, sources: Mapping[int, Any]) -> dict[int, int]:
    """The old position of each item that has one. Items have no names, so it is found thus:

    the same object; failing that an equal value; failing that, in a list of the same length,
    the item whose place it took.
    """
    origins: dict[int, int] = {}
    marks: list[Callable[[Any], object]] = [lambda item: id(sources.get(id(item), item)), _text]
    for mark in marks:
        free = defaultdict(list)
        for old in sorted(set(range(len(before))) - set(origins.values()), reverse=True):
            free[mark(before[old])].append(old)
        for new, item in enumerate(edited):
            if new not in origins and (candidates := free[mark(item)]):
                origins[new] = candidates.pop()
    if len(before) == len(edited):
        origins |= {i: i for i in set(range(len(edited))) - {*origins, *origins.values()}}
    return origins


def _text(value: Any) -> bytes | None:
    try:
        return encode(value)
    except Fault:  # the write reports it, with the whole path
        return None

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
    versions = stored, before, after
    if all(isinstance(version, dict) for version in versions):
        return _keep_in_dict(stored, before, edited, after, sources)
    if all(isinstance(version, list | tuple) for version in versions):
        return _keep_in_sequence(stored, before, edited, after, sources)
    return after


def _keep_in_dict(
    stored: Any, before: Any, edited: Any, after: Any, sources: Mapping[int, Any]
) -> dict[Any, Any]:
    if not isinstance(edited, dict):
        edited = after
    whole = {name: value for name, value in stored.items() if name not in before}
    for name, value in after.items():
        if isinstance(value, dict | list | tuple):
            value = keep_unknown(
                stored.get(name), before.get(name), edited.get(name), value, sources
            )
        whole[name] = value
    return whole


def _keep_in_sequence(
    stored: Any, before: Any, edited: Any, after: Any, sources: Mapping[int, Any]
) -> Any:
    if len(stored) != len(before):  # the schema added or dropped items, so they cannot be paired
        return after
    if _text(stored) == _text(before):  # it left nothing out
        return after
    if not _in_step(edited, after):
        edited = after
    origins = _origins(before, edited, sources)
    items = []
    for place, item in enumerate(after):
        if place in origins:
            old = origins[place]
            item = keep_unknown(stored[old], before[old], edited[place], item, sources)
        items.append(item)
    return type(after)(items)


def _in_step(edited: Any, after: Any) -> bool:
    """Whether validation left the items in their places, as far as can be told."""
    if not isinstance(edited, list | tuple) or len(edited) != len(after):
        return False
    texts = set(map(_text, edited))
    # An item that differs was changed where it stood, unless it equals one from another place.
    return all(
        _text(old) == _text(new) or _text(new) not in texts
        for old, new in zip(edited, after, strict=True)
    )


def _origins(before: Any, edited: Any, sources: Mapping[int, Any]) -> dict[int, int]:
    """The old position of each item that has one. Items have no names, so it is found thus:

    the same object; failing that an equal value; failing that, in a list of the same length,
    the item whose place it took.
    """

    def draft_object(item: Any) -> int:
        return id(sources.get(id(item), item))

    origins: dict[int, int] = {}
    marks: list[Callable[[Any], object]] = [draft_object, _text]
    for mark in marks:
        taken = set(origins.values())
        free = defaultdict(list)
        for old in reversed(range(len(before))):  # so that `pop` gives the first of equal items
            if old not in taken:
                free[mark(before[old])].append(old)
        for new, item in enumerate(edited):
            if new in origins:
                continue
            candidates = free[mark(item)]
            if candidates:
                origins[new] = candidates.pop()
    if len(before) == len(edited):
        taken = set(origins.values())
        for place in range(len(edited)):
            if place not in origins and place not in taken:
                origins[place] = place
    return origins


def _text(value: Any) -> bytes | None:
    try:
        return encode(value)
    except Fault:  # the write reports it, with the whole path
        return None

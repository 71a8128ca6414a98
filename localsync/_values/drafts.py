"""Edits, and the changes that they make.

A draft is a real copy and no proxy, so every operation on it is native. The changes are found
afterwards, by comparing it with the original.
"""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from types import CoroutineType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias, TypeVar

from localsync._values.codec import SCALARS
from localsync._values.equality import Walker, attributes
from localsync._values.missing import MISSING

T = TypeVar("T")
Edit: TypeAlias = Mapping[str, Any] | Callable[[T], object]

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def track_changes(row: T, edit: Edit[T]) -> dict[str, Any]:
    """Run `edit` on a private copy of `row`, and return the fields whose value then differs.

    A deleted field maps to `MISSING`. `row` is never changed.
    """
    check_edit(edit)
    if row is None or isinstance(row, SCALARS + _COLLECTIONS):
        raise TypeError(
            f"a row must be a dict or an instance with fields, not {type(row).__name__}"
        )
    parts = _parts(row)
    copies = {place: part for place, part in parts.items() if _keeps_identity(part, parts)}
    try:
        draft = copy.deepcopy(row, copies)
    except TypeError as error:
        raise TypeError(f"a draft is a copy, and this row cannot be copied: {error}") from error
    if isinstance(edit, Mapping):
        return changed_fields(_fields(row), with_fields(_fields(draft), edit), copies)
    returned = call_sync(edit, draft)
    changes = changed_fields(_fields(row), _fields(draft), copies)
    if not changes:
        refuse_new_row(returned, draft)
    return changes


def changed_fields(
    before: Mapping[str, Any], after: Mapping[str, Any], copies: Mapping[int, Any] | None = None
) -> dict[str, Any]:
    equal = Walker(True, copies).equal
    gone = dict.fromkeys([name for name in before if name not in after], MISSING)
    return {
        name: new
        for name, new in after.items()
        if (old := before.get(name, MISSING)) is not new and not equal(old, new)
    } | gone


def any_field_changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """It looks at the numbers and strings first, which mostly settles it."""
    for name, new in after.items():
        old, kind = before.get(name), type(new)
        if (kind is int or kind is str) and (type(old) is not kind or old != new):
            return True
    return bool(changed_fields(before, after))


def with_fields(row: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {**row, **fields}.items() if value is not MISSING}


def check_edit(edit: object) -> None:
    if not isinstance(edit, Mapping):
        check_sync(edit, "an edit must be a mapping of fields or a plain function")


def check_sync(function: object, rule: str) -> None:
    if type(function) is FunctionType and not function.__code__.co_flags & _ASYNC:
        return
    if not callable(function):
        raise TypeError(f"{rule}, not {type(function).__name__}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{rule}, not an `async def`; do the awaiting before the call")


def call_sync(function: Callable[..., T], *args: object) -> T:
    """Call a user's function, and refuse one that only made a coroutine and so did nothing."""
    result = function(*args)
    if isinstance(result, CoroutineType):
        result.close()
        raise TypeError(f"{function!r} returned a coroutine; it must do its work without awaiting")
    return result


def refuse_new_row(returned: object, draft: object) -> None:
    """For an edit that left its draft alone: `{**row, "done": True}` is a mistake, not a no-op."""
    # An empty mapping is no row, but the default in `row.pop("extras", {})`.
    is_row = len(returned) > 0 if isinstance(returned, Mapping) else type(returned) is type(draft)
    if is_row and id(returned) not in _parts(draft):
        raise TypeError(
            "the edit returned a new row and left its draft unchanged; "
            "change the draft in place, or pass a mapping of the fields to set"
        )


def _parts(row: object) -> dict[int, Any]:
    """Every object in a row, by its id."""
    found: dict[int, Any] = {}
    waiting = [row]
    while waiting:
        part = waiting.pop()
        if id(part) in found or part is None or type(part) in SCALARS:
            continue
        found[id(part)] = part
        if isinstance(part, Mapping):
            waiting += [*part, *part.values()]
        elif isinstance(part, _COLLECTIONS):
            waiting += part
        elif not (inspect.isroutine(part) or isinstance(part, partial | type | ModuleType)):
            waiting += attributes(part).values()
    return found


def _keeps_identity(part: object, parts: Mapping[int, Any]) -> bool:
    """Functions and sentinels that `deepcopy` would copy, and a draft must not."""
    if isinstance(part, MethodType):  # a method of something in the row must write to the draft
        return id(part.__self__) not in parts
    return type(part) is object or isinstance(part, partial | ModuleType)


def _fields(row: object) -> Mapping[str, Any]:
    return row if isinstance(row, Mapping) else attributes(row)

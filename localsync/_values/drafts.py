"""Edits, and the changes that they make.

A draft is a real copy and no proxy, so every operation on it is native. The changes are found
afterwards, by comparing it with the original.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from localsync._values.equality import Walker, attributes
from localsync._values.missing import MISSING

T = TypeVar("T")
Edit: TypeAlias = Mapping[str, Any] | Callable[[T], object]


def track_changes(row: T, edit: Edit[T]) -> dict[str, Any]:
    """Run `edit` on a private copy of `row`, and return the fields whose value then differs.

    A deleted field maps to `MISSING`. `row` is never changed.
    """
    check_edit(edit)
    copies: dict[int, Any] = {}
    draft = copy.deepcopy(row, copies)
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
    changes = {
        name: value for name, value in after.items() if not equal(before.get(name, MISSING), value)
    }
    return changes | {name: MISSING for name in before if name not in after}


def with_fields(row: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {**row, **fields}.items() if value is not MISSING}


def check_edit(edit: object) -> None:
    if not isinstance(edit, Mapping):
        check_sync(edit, "an edit must be a mapping of fields or a plain function")


def check_sync(function: object, rule: str) -> None:
    if not callable(function):
        raise TypeError(f"{rule}, not {type(function).__name__}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{rule}, not an `async def`; do the awaiting before the call")


def call_sync(function: Callable[..., T], *args: object) -> T:
    """Call a user's function, and refuse one that only made a coroutine and so did nothing."""
    result = function(*args)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"{function!r} returned a coroutine; it must do its work without awaiting")
    return result


def refuse_new_row(returned: object, draft: object) -> None:
    """For an edit that left its draft alone: `{**row, "done": True}` is a mistake, not a no-op."""
    if isinstance(returned, Mapping | type(draft)) and not _contains(draft, returned, set()):
        raise TypeError(
            "the edit returned a new row and left its draft unchanged; "
            "change the draft in place, or pass a mapping of the fields to set"
        )


def _contains(value: object, part: object, seen: set[int]) -> bool:
    if value is part:
        return True
    if id(value) in seen or callable(value):
        return False
    seen.add(id(value))
    inside = value if isinstance(value, list | tuple) else _fields(value).values()
    return any(_contains(item, part, seen) for item in inside)


def _fields(row: object) -> Mapping[str, Any]:
    return row if isinstance(row, Mapping) else attributes(row)

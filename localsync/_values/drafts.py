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
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from localsync._values.codec import SCALARS
from localsync._values.equality import Walker, attributes
from localsync._values.missing import MISSING

if TYPE_CHECKING:
    from typing_extensions import TypeIs

T = TypeVar("T")
Edit: TypeAlias = Mapping[str, Any] | Callable[[T], object]

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COLLECTIONS = (list, tuple, set, frozenset, deque)


def track_changes(row: T, edit: Edit[T]) -> dict[str, Any]:
    """Run `edit` on a private copy of `row`, and return the fields whose value then differs.

    It needs no collection. Values are compared as `deep_equals(strict=True)` does, so undoing an
    assignment is no change, and `1` to `1.0` is one.

    Args:
        row: A dict, or an instance with attributes. It is never changed, and may hold anything
            that `copy.deepcopy` can copy. Functions in it keep their identity.
        edit: A function that changes the copy in place, or a mapping of the fields to set, in
            which `MISSING` deletes one.

    Returns:
        The new value of each top-level field that changed, and `MISSING` for each deleted one.

    Raises:
        TypeError: If `row` has no fields or cannot be copied, if `edit` is an `async def`, or if
            it leaves the copy alone and returns a new row. What `edit` raises passes through.

    Example:
        ```python
        row = {"title": "Plan", "tags": ["a"]}
        changes = localsync.track_changes(row, lambda draft: draft["tags"].append("b"))
        assert changes == {"tags": ["a", "b"]}
        ```
    """
    check_edit(edit)
    if row is None or isinstance(row, SCALARS + _COLLECTIONS):
        raise TypeError(
            f"a row must be a dict or an instance with fields, not {type(row).__name__}"
        )
    parts = _parts(row)
    # `deepcopy` takes what its memo holds as copied already, and adds the copies that it makes.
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
    """The new value of each field that a reader could tell from the old; `MISSING` if gone."""
    equal = Walker(strict=True, copies=copies).equal
    changes = {}
    for name, new in after.items():
        old = before.get(name, MISSING)
        if old is not new and not equal(old, new):
            changes[name] = new
    for name in before:
        if name not in after:
            changes[name] = MISSING
    return changes


def any_field_changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    return simple_field_changed(before, after) or bool(changed_fields(before, after))


def simple_field_changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Whether a field of `after` is an integer or a string that it was not before."""
    for name, new in after.items():
        kind = type(new)
        if kind is int or kind is str:
            old = before.get(name)
            # The type goes first, as comparing with another's value could raise.
            if type(old) is not kind or old != new:
                return True
    return False


def with_fields(row: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """A shallow copy of `row` with these fields set, less any field that is `MISSING`."""
    merged = {**row, **fields}
    return {name: value for name, value in merged.items() if value is not MISSING}


def is_fields(edit: Edit[T]) -> "TypeIs[Mapping[str, Any]]":
    """Most edits are a function or a dict, which is quicker to tell than being a `Mapping`."""
    kind = type(edit)
    return kind is dict or (kind is not FunctionType and isinstance(edit, Mapping))


def check_edit(edit: Edit[T]) -> None:
    if not is_fields(edit):
        check_sync(edit, "an edit must be a mapping of fields or a plain function")


def check_sync(function: object, rule: str) -> None:
    """Refuse what is not a plain function, with a message that starts with `rule`."""
    if type(function) is FunctionType and not function.__code__.co_flags & _ASYNC:
        return  # the usual case, without the cost of `inspect`
    if not callable(function):
        raise TypeError(f"{rule}, not {type(function).__name__}")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{rule}, not an `async def`; do the awaiting before the call")


def call_sync(function: Callable[..., T], *args: object) -> T:
    """Call a user's function, and refuse one that only made a coroutine and so did nothing."""
    result = function(*args)
    if isinstance(result, CoroutineType):
        result.close()  # or Python would also warn that it was never awaited
        raise TypeError(f"{function!r} returned a coroutine; it must do its work without awaiting")
    return result


def refuse_new_row(returned: object, draft: object) -> None:
    """For an edit that left its draft alone: `{**row, "done": True}` is a mistake, not a no-op."""
    # A part of the draft is no new row: `row.setdefault("meta", {})` returns one.
    if _looks_like_a_row(returned, draft) and id(returned) not in _parts(draft):
        raise TypeError(
            "the edit returned a new row and left its draft unchanged; "
            "change the draft in place, or pass a mapping of the fields to set"
        )


def _looks_like_a_row(returned: object, draft: object) -> bool:
    if isinstance(returned, Mapping):
        return len(returned) > 0  # an empty one is the default in `row.pop("extras", {})`
    return type(returned) is type(draft)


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
        elif not _is_code(part):
            waiting += attributes(part).values()
    return found


def _is_code(part: object) -> bool:
    """Its attributes are no data of the row's, and would lead through the whole program."""
    return inspect.isroutine(part) or isinstance(part, partial | type | ModuleType)


def _keeps_identity(part: object, parts: Mapping[int, Any]) -> bool:
    """Functions and sentinels that `deepcopy` would copy, and a draft must not."""
    if isinstance(part, MethodType):  # a method of something in the row must write to the draft
        return id(part.__self__) not in parts
    return type(part) is object or isinstance(part, partial | ModuleType)


def _fields(row: object) -> Mapping[str, Any]:
    return row if isinstance(row, Mapping) else attributes(row)

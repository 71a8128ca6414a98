"""Whether what a machine sent stays within `allow`, `columns` and `writable`.

These bind the machine and not `review`, so they are judged on the patches as they came.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from localsync._postgres.columns import Column
from localsync._postgres.refusals import Refused
from localsync._postgres.stores import Store
from localsync._postgres.values import is_null
from localsync._replication.refusals import refuse, spelled
from localsync._values.mutations import Patch, Refusal


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What is forbidden to a put, since only the row can tell which of these it is."""

    if_new: Refusal | None = None
    if_existing: Refusal | None = None
    if_moved: Refusal | None = None
    """If the row exists, and in another scope than the put names."""


def permit(store: Store, patch: Patch) -> Limits:
    """Raises `Refused`. A field that the table lacks is not judged: it blocks, or is reviewed."""
    hidden = [
        name
        for name in dict.fromkeys([*patch.set, *patch.add, *patch.expect])
        if name in store.columns and name not in store.visible
    ]
    if hidden:
        raise Refused(_unwritable(patch, hidden))
    if patch.kind != "put":
        refusal = _as(patch.kind, store, patch)
        if refusal is not None:
            raise Refused(refusal)
        return Limits()

    if_new, if_existing = _as("insert", store, patch), _as("update", store, patch)
    if if_new is not None and if_existing is not None:
        raise Refused(if_existing if "update" in store.operations else if_new)
    return Limits(if_new=if_new, if_existing=if_existing, if_moved=_as_a_move(store, patch))


def is_left_to_the_server(column: Column, value: Any, patch: Patch) -> bool:
    if column.is_generated:
        return True
    is_whole_row = patch.kind in ("insert", "put")
    return is_whole_row and is_null(value) and column.is_not_null and column.has_default


def _as(operation: str, store: Store, patch: Patch) -> Refusal | None:
    if operation not in store.operations:
        return refuse(patch, "forbidden", f"machines may not {operation} rows of this store")
    if operation == "delete" or store.entry.writable is None:
        return None
    names = [name for name in _written(operation, store, patch) if name not in store.entry.writable]
    return _unwritable(patch, names) if names else None


def _written(operation: str, store: Store, patch: Patch) -> Iterable[str]:
    """The fields that it sets, besides those that every whole row has."""
    given = [*store.entry.key, *([] if patch.kind == "update" else [store.entry.scope_column])]
    for name, value in {**patch.set, **patch.add}.items():
        column = store.columns.get(name)
        if column is None or (name in given and name not in patch.add):
            continue
        is_as_if_left_out = operation == "insert" and is_null(value) and not column.has_default
        if not is_as_if_left_out and not is_left_to_the_server(column, value, patch):
            yield name


def _as_a_move(store: Store, patch: Patch) -> Refusal | None:
    name, writable = store.entry.scope_column, store.entry.writable
    if writable is None or name is None or name in writable:
        return None
    return _unwritable(patch, [name])


def _unwritable(patch: Patch, names: list[str]) -> Refusal:
    return refuse(patch, "forbidden", f"machines may not write {spelled(names)}", names)

"""What a server in memory makes of a mutation's patches: a refusal, or the rows to store."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from localsync._replication.memory_tables import Tables
from localsync._replication.refusals import cannot_add, conflict, exists, refuse
from localsync._values.codec import Fault, encode
from localsync._values.equality import deep_equals
from localsync._values.keys import Key
from localsync._values.missing import MISSING
from localsync._values.mutations import Patch, Refusal, apply_patch, increased

Effects: TypeAlias = dict[tuple[str, Key], bytes | None]
"""The new text of each row, by store and key. None deletes it."""


def effects_of(patches: Sequence[Patch], tables: Tables) -> Effects | Refusal:
    """Make every check, and then try the patches in order. It changes nothing."""
    for patch in patches:
        if patch.checked:
            refusal = _failed_check(patch, tables.get(patch.store, patch.key))
            if refusal is not None:
                return refusal

    rows: dict[tuple[str, Key], dict[str, Any] | None] = {}
    effects: Effects = {}
    for patch in patches:
        place = (patch.store, patch.key)
        row = rows[place] if place in rows else tables.get(*place)
        refusal = _obstacle(patch, row)
        if refusal is not None:
            return refusal
        row = rows[place] = apply_patch(row, patch)
        try:
            effects[place] = None if row is None else encode(row)
        except Fault as fault:
            fields = [] if fault.field is None else [fault.field]
            return refuse(patch, "invalid", str(fault), fields)
    return effects


def _failed_check(patch: Patch, row: Mapping[str, Any] | None) -> Refusal | None:
    """Why the row is not as a checked write found it."""
    if patch.kind == "insert":
        return None if row is None else exists(patch)
    if row is None:
        return _gone(patch)
    changed = [
        name for name, old in patch.expect.items() if not deep_equals(row.get(name, MISSING), old)
    ]
    return conflict(patch, changed) if changed else None


def _obstacle(patch: Patch, row: Mapping[str, Any] | None) -> Refusal | None:
    """Why a patch, checked or not, cannot be applied to the row."""
    if row is None and patch.kind == "update":
        return _gone(patch)
    if row is not None and patch.kind == "insert":
        return exists(patch)
    for name, difference in patch.add.items():
        old = patch.set.get(name, (row or {}).get(name))
        if increased(old, difference) is None:
            return cannot_add(patch, name)
    return None


def _gone(patch: Patch) -> Refusal:
    return refuse(patch, "gone", "the server has no row with this key")

"""The steps that the server takes for a mutation.

A step's code depends only on its `Shape`, and its values travel apart, so that the server plans a
statement once for all the steps that share it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from localsync._postgres.stores import Store
from localsync._values.mutations import Patch, Refusal

Action: TypeAlias = Literal[
    "parse",
    "check_absent",
    "check_present",
    "check_if_present",
    "insert",
    "update",
    "put",
    "delete",
]


class Shape(NamedTuple):
    """A step's values are the parts of its key, then one for each field, then each difference."""

    action: Action
    store: Store
    fields: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    shape: Shape
    values: Sequence[str | None]
    patch: Patch
    refusals: Mapping[str, Refusal] = field(default_factory=dict)
    """For the verdicts that mean something else in this step than they usually do."""

"""The marker for a field that is not there."""

import enum
from typing import Final


class Missing(enum.Enum):
    """The type of `MISSING`, the marker for a field that is not there.

    It is an enum, so that a copy of the marker is the marker.
    """

    MISSING = "MISSING"

    def __repr__(self) -> str:
        return "MISSING"

    __str__ = __repr__

    def __bool__(self) -> bool:
        return False


MISSING: Final = Missing.MISSING
"""The marker for "no such field", as distinct from a field that holds `None`.

In an update it deletes a field; with a schema, the field then takes its default. In `Change.fields`
and the result of `track_changes` it marks a deleted one. `F.note == MISSING` and
`index.equal(MISSING)` find the rows that lack a field. It is never stored. Test for it with `is`.

Example:
    ```python
    await todos.update(1, {"note": localsync.MISSING})
    ```
"""

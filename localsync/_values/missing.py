"""The marker for a field that is not there."""

import enum
from typing import Final


class Missing(enum.Enum):
    """The type of `MISSING`. An enum, so that copies of the marker are the marker."""

    MISSING = "MISSING"

    def __repr__(self) -> str:
        return "MISSING"

    __str__ = __repr__

    def __bool__(self) -> bool:
        return False


MISSING: Final = Missing.MISSING

"""Refusing a pydantic that is too old."""

import re
import sys

OLDEST = (2, 11)
"""The first to validate by field name on request, which is how rows are stored."""


def is_from_pydantic(cls: type) -> bool:
    """Whether it is a model of any version, or one of pydantic's own types."""
    return any(_package(base) in ("pydantic", "pydantic_core") for base in cls.__mro__)


def check_pydantic(cls: type) -> None:
    """For a class that pydantic validates. Raises `TypeError`."""
    needed = f"localsync needs pydantic {OLDEST[0]}.{OLDEST[1]} or newer"
    version = str(sys.modules["pydantic"].VERSION)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise TypeError(
            f"{cls.__name__} is validated by pydantic {version}, and {needed}; "
            "run `pip install --upgrade pydantic`, or use a plain dataclass"
        )
    model = getattr(cls, "__pydantic_model__", cls)
    if any(base.__module__.startswith("pydantic.v1.") for base in model.__mro__):
        raise TypeError(
            f"{cls.__name__} comes from pydantic.v1, and {needed}; import from pydantic itself"
        )


def _package(cls: type) -> str:
    return cls.__module__.partition(".")[0]

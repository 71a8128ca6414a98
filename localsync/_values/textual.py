"""The types that only a schema can bring back: paths, IP addresses, URLs and secrets.

Each is stored and compared as its text, or a secret as what it hides. pydantic's are known by
their names, so that it is never imported.
"""

import ipaddress
from functools import lru_cache
from pathlib import PurePath
from typing import Any

STANDARD = (
    PurePath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)
"""Each is made from its text by calling its class. An interface is a kind of address."""

HIDDEN = "**********"

_URLS = frozenset({"_BaseUrl", "_BaseMultiHostUrl", "Url", "MultiHostUrl"})
_SECRETS = frozenset({"Secret", "SecretStr", "SecretBytes"})


@lru_cache(maxsize=256)
def is_textual(cls: type) -> bool:
    return issubclass(cls, STANDARD) or _is_pydantics(cls, _URLS | _SECRETS)


@lru_cache(maxsize=256)
def is_secret(cls: type) -> bool:
    return _is_pydantics(cls, _SECRETS)


def as_stored(value: Any) -> Any:
    """What stands for a value of a textual type."""
    return value.get_secret_value() if is_secret(value.__class__) else str(value)


def _is_pydantics(cls: type, names: frozenset[str]) -> bool:
    return any(
        base.__name__ in names and base.__module__.startswith("pydantic") for base in cls.__mro__
    )

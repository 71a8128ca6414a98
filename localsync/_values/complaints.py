"""A validator's error as a fault: which field it is about, and words that show no secret."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from localsync._values.limits import Fault, brief
from localsync._values.plain import storable


def complaint(error: Exception) -> str:
    try:
        return " ".join(str(error).split())
    except Exception:  # a user's exception may fail even at this
        return brief(error)


def discreet_complaint(error: Exception, secrets: Any, has_secret_keys: bool) -> str:
    """For a row with secrets, which are somewhere in the value `secrets`.

    pydantic would quote its input. A user's validator may too, and then its words are left out.
    Where a dict's keys are secrets, a place is given only as far as its field.
    """
    if not _is_pydantics(error):
        return _unless_quoting(complaint(error), secrets, has_secret_keys)
    complaints = []
    for detail in error.errors(include_input=False):  # type: ignore[attr-defined]
        words = detail["msg"]
        is_users = detail["type"] in ("value_error", "assertion_error") or "url" not in detail
        if is_users:
            words = _unless_quoting(words, secrets, has_secret_keys)
        steps = detail["loc"][:1] if has_secret_keys else detail["loc"]
        place = ".".join(map(str, steps))
        complaints.append(f"{place}: {words}" if place else words)
    return "; ".join(complaints)


def _unless_quoting(words: str, secrets: Any, with_keys: bool) -> str:
    with suppress(Fault):
        if not any(text in words for text in _spellings(storable(secrets), with_keys)):
            return words
    return "a validator refused it, in words that may quote a secret"


def blamed_field(error: Exception, fields: Iterable[str], written: Mapping[str, str]) -> str | None:
    """The top-level field, by its stored name. `written` maps the other names to those."""
    if isinstance(error, msgspec.ValidationError):
        return _field_in_msgspec_error(str(error), fields)
    if not _is_pydantics(error):
        return None  # a validator raised something that pydantic does not wrap
    place = error.errors()[0]["loc"]  # type: ignore[attr-defined]
    return written.get(str(place[0]), str(place[0])) if place else None


def _is_pydantics(error: Exception) -> bool:
    return type(error).__module__.startswith("pydantic") and hasattr(error, "errors")


def _spellings(value: Any, with_keys: bool = False) -> Iterator[str]:
    """The ways in which a message might quote each part of a plain value."""
    if isinstance(value, dict):
        value = list(value.items() if with_keys else value.values())
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _spellings(item, with_keys)
    elif isinstance(value, bytes | bytearray):
        yield from _spellings([value.decode(errors="replace"), repr(bytes(value))[2:-1]])
    elif isinstance(value, str):
        yield from filter(None, [value, repr(value)[1:-1], " ".join(value.split())])
    elif value is not None:
        yield brief(value)


def _field_in_msgspec_error(message: str, fields: Iterable[str]) -> str | None:
    """msgspec gives the place only in its message, which ends like "- at `$.tags[0]`"."""
    _, has_place, path = message.rpartition("`$.")
    # A name may itself hold a dot or a bracket, so the longest one that fits is meant.
    for name in sorted(fields, key=len, reverse=True):
        if has_place and path.startswith((f"{name}`", f"{name}.", f"{name}[")):
            return name
        if message == f"Object missing required field `{name}`":
            return name
    return None

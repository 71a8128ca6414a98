"""Telling a class that was defined again from one that is really another."""

from typing import Any, get_origin


def why_schemas_differ(given: Any, current: Any) -> str:
    """More words for the error about two schemas, where they look alike. Otherwise none."""
    if _name(given) is None or _name(given) != _name(current) or _class(given) is _class(current):
        return ""
    return (
        f". {_class(given).__name__} was defined again, as at an interactive prompt or by a "
        "reload, and each definition is a new class: `await` the open collection's `close()`, "
        "and then ask for it with the new class"
    )


def _class(schema: Any) -> Any:
    return get_origin(schema) or schema


def _name(schema: Any) -> tuple[str, str] | None:
    cls = _class(schema)
    return (cls.__module__, cls.__qualname__) if isinstance(cls, type) else None

"""Typed rows: dataclasses, TypedDicts, msgspec Structs and pydantic models, as plain dicts."""

import dataclasses
from enum import Enum
from typing import Any, get_origin

import msgspec

from localsync._values.codec import MAX_DEPTH, Fault
from localsync._values.equality import deep_equals
from localsync._values.missing import MISSING


class Schema:
    """Validates plain dicts into instances of a user's class."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self._pydantic = _is_model(cls)
        self.fields: frozenset[str] | None = _field_names(cls)
        """The fields that the class knows, or None if it takes any."""

    def validate(self, data: dict[str, Any]) -> Any:
        """An instance made from a row being written, which may hold no unknown field."""
        for name in data:
            if self.fields is not None and name not in self.fields:
                raise Fault(f"is not a field of {self.cls.__name__}", name)
        return self.load(data)

    def load(self, data: dict[str, Any]) -> Any:
        """An instance made from the fields that the class knows. It may share parts of `data`."""
        if self.fields is not None and not self.fields.issuperset(data):
            data = {name: value for name, value in data.items() if name in self.fields}
        try:
            if self._pydantic:
                return self.cls.model_validate(data, strict=False, by_name=True)
            return msgspec.convert(data, self.cls, builtin_types=(bytes, bytearray))
        except Exception as error:  # a user's validator may raise anything
            problem = " ".join(str(error).split())
            raise Fault(f"does not fit {self.cls.__name__}: {problem}") from error


def plain(value: Any, depth: int = 1) -> Any:
    """A copy with instances as dicts and enums as their values.

    `msgspec.to_builtins` would also turn sets into lists, and so lose them in untyped fields.
    """
    if type(value) in (str, int, float, bool) or value is None or value is MISSING:
        return value
    if isinstance(value, Enum):
        return plain(value.value, depth)
    if _is_model(type(value)):
        value = value.model_dump(round_trip=True, by_alias=False, warnings=False)
    elif isinstance(value, msgspec.Struct):
        value = _struct_fields(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return value
    if depth > MAX_DEPTH:
        raise Fault(f"is nested past the limit of {MAX_DEPTH} levels, or contains itself")
    if isinstance(value, dict):
        return {plain(name, depth + 1): plain(item, depth + 1) for name, item in value.items()}
    items = [plain(item, depth + 1) for item in value]
    kind = next(kind for kind in (list, tuple, set, frozenset) if isinstance(value, kind))
    try:
        return kind(items)
    except TypeError:  # a set of instances, which are dicts now; the schema makes it a set again
        return items


def keep_unknown(stored: Any, before: Any, after: Any) -> Any:
    """`after`, with the parts of `stored` that the schema left out of `before`, at any depth."""
    if isinstance(stored, dict) and isinstance(before, dict) and isinstance(after, dict):
        known = {
            name: keep_unknown(stored.get(name), before.get(name), value)
            for name, value in after.items()
        }
        return {name: value for name, value in stored.items() if name not in before} | known
    sequences = all(isinstance(value, list | tuple) for value in (stored, before, after))
    if not sequences or len(stored) != len(before) or deep_equals(stored, before):
        return after
    # Items have no names. An unchanged one is found by its value, and edited ones by their order.
    unused = list(range(len(before)))
    origins: dict[int, int] = {}
    for position, item in enumerate(after):
        origin = next((i for i in unused if deep_equals(before[i], item)), None)
        if origin is not None:
            origins[position] = origin
            unused.remove(origin)
    edited = [position for position in range(len(after)) if position not in origins]
    if len(edited) == len(unused):
        origins.update(zip(edited, unused, strict=True))
    return type(after)(
        keep_unknown(stored[origins[i]], before[origins[i]], item) if i in origins else item
        for i, item in enumerate(after)
    )


def _is_model(cls: Any) -> bool:
    return hasattr(cls, "model_validate") and hasattr(cls, "model_fields")


def _struct_fields(struct: msgspec.Struct) -> dict[str, Any]:
    config = struct.__struct_config__
    tag = {} if config.tag_field is None else {config.tag_field: config.tag}
    names = struct.__struct_encode_fields__
    pairs = zip(names, msgspec.structs.astuple(struct), strict=True)
    return tag | {name: value for name, value in pairs if value is not msgspec.UNSET}


def _field_names(cls: Any) -> frozenset[str] | None:
    if _is_model(cls):
        if cls.model_config.get("extra") == "allow":
            return None
        aliases = [field.alias for field in cls.model_fields.values() if field.alias]
        return frozenset([*cls.model_fields, *aliases])
    info = msgspec.inspect.type_info(cls) if isinstance(get_origin(cls) or cls, type) else None
    if isinstance(info, msgspec.inspect.StructType) and not info.array_like:
        tag = [] if info.tag_field is None else [info.tag_field]
        return frozenset([*tag, *(field.encode_name for field in info.fields)])
    if isinstance(info, msgspec.inspect.DataclassType | msgspec.inspect.TypedDictType):
        return frozenset(field.encode_name for field in info.fields)
    raise TypeError(
        f"schema must be a dataclass, TypedDict, msgspec Struct or pydantic model, not {cls!r}"
    )

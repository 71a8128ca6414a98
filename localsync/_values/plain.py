"""Typed rows as plain values: instances become dicts, and enums their values.

`msgspec.to_builtins` would also turn sets into lists, and so lose them in untyped fields.
"""

import dataclasses
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec

from localsync._values.codec import CONTAINERS, SCALARS, encode
from localsync._values.limits import Fault, Walk
from localsync._values.missing import MISSING

_AS_THEY_ARE = frozenset({*SCALARS, bool, type(None), type(MISSING)}) - {bytearray}
"""Types that need neither converting nor copying."""


def plain(value: Any) -> Any:
    """A plain copy of a value. Raises `Fault`."""
    return Plain().convert(value, 1)


def is_model(cls: Any) -> bool:
    """Whether it is a pydantic model's class, told without importing pydantic."""
    return isinstance(cls, type) and hasattr(cls, "model_validate") and hasattr(cls, "model_fields")


def _has_fields(cls: type) -> bool:
    if hasattr(cls, "__dataclass_fields__") or issubclass(cls, msgspec.Struct):
        return True
    return is_model(cls) and not getattr(cls, "__pydantic_root_model__", False)


@lru_cache(maxsize=256)
def _dataclass_names(cls: Any) -> list[tuple[str, str]]:
    return [(field.name, field.name) for field in dataclasses.fields(cls)]


def _present(instance: object, names: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The attributes that are set. `names` pairs each stored name with its attribute."""
    fields = {}
    for name, attribute in names:
        item = getattr(instance, attribute, MISSING)
        if item is not MISSING and item is not msgspec.UNSET:
            fields[name] = item
    return fields


class Plain(Walk):
    """Makes a plain copy. What cannot be stored is left as it is, for the codec to refuse."""

    def __init__(self) -> None:
        super().__init__()
        self.sources: dict[int, Any] = {}
        """For each container made, by its id, the object that it was made from."""
        self.unstorable = 0
        """How many values of a type that cannot be stored were left as they are."""

    def convert(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _AS_THEY_ARE:
            return value
        if kind is list and _AS_THEY_ARE.issuperset(map(type, value)):  # the usual list, quickly
            self.spend(2 * len(value))
            return value.copy()
        if isinstance(value, Enum):
            return self.convert(value.value, depth)
        if isinstance(value, CONTAINERS) or _has_fields(kind):
            return self.enter(value, depth)
        if isinstance(value, SCALARS):
            return bytearray(value) if isinstance(value, bytearray) else value
        if getattr(kind, "__pydantic_root_model__", False):
            return self.convert(value.root, depth)
        self.unstorable += 1
        return value

    def rebuild(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict):
            made: Any = self._dict(value, depth)
        elif isinstance(value, CONTAINERS):
            made = self._collection(value, depth)
        elif isinstance(value, msgspec.Struct):
            made = self._struct(value, depth)
        elif hasattr(type(value), "__dataclass_fields__"):
            made = self._fields(_present(value, _dataclass_names(value.__class__)), depth)
        else:
            made = self._model(value, depth)
        self.sources[id(made)] = value
        return made

    def _dict(self, value: dict[Any, Any], depth: int) -> dict[Any, Any]:
        try:
            fields = {
                name if type(name) is str else self.convert(name, depth): item
                for name, item in value.items()
            }
        except TypeError:
            raise Fault("is a dict with instances as keys; key it by a plain value") from None
        return self._fields(fields, depth)

    def _collection(self, value: Any, depth: int) -> Any:
        items = self.items(value, depth)
        if isinstance(value, list):
            return items
        if isinstance(value, tuple):
            return tuple(items)
        try:
            return set(items) if isinstance(value, set) else frozenset(items)
        except TypeError:  # its instances are dicts now; the schema makes it a set again
            return sorted(items, key=encode)

    def _fields(self, fields: dict[Any, Any], depth: int) -> dict[Any, Any]:
        """Convert the values of a dict that is ours to change."""
        self.spend(2 * len(fields))
        for name, item in fields.items():
            if type(item) not in _AS_THEY_ARE:
                try:
                    fields[name] = self.convert(item, depth)
                except Fault as fault:
                    fault.path.insert(0, name)
                    raise
        return fields

    def _struct(self, struct: msgspec.Struct, depth: int) -> Any:
        config = struct.__struct_config__
        names = zip(struct.__struct_encode_fields__, struct.__struct_fields__, strict=True)
        fields = self._fields(_present(struct, names), depth)
        if config.tag_field is not None:
            fields = {config.tag_field: config.tag} | fields
        return list(fields.values()) if config.array_like else fields

    def _model(self, model: Any, depth: int) -> dict[str, Any]:
        """Fields as they are, since `model_dump` drops excluded ones and reformats others.

        Only a field that cannot be stored as it is goes through its serializer.
        """
        known = type(model).model_fields
        own = {name: item for name, item in vars(model).items() if name in known}
        extra = model.model_extra or {}
        fields: dict[str, Any] = {}
        for name, item in (own | extra).items():
            count = self.unstorable
            fields |= self._fields({name: item}, depth)
            if self.unstorable > count:
                self.unstorable = count
                dumped = model.model_dump(include={name}, by_alias=False, warnings=False)
                fields |= self._dict(dumped, depth)
        return fields

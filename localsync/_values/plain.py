"""Typed rows as plain values: instances become dicts, and enums their values.

`msgspec.to_builtins` would also turn sets into lists, and so lose them in untyped fields.
"""

from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec

from localsync._values.codec import CONTAINERS, SCALARS, encode
from localsync._values.instances import fields_of, has_fields, is_model, is_root_model
from localsync._values.limits import Fault, Walk, fault_at
from localsync._values.missing import MISSING
from localsync._values.textual import as_stored, is_secret, is_textual

AS_THEY_ARE = frozenset({*SCALARS, bool, type(None), type(MISSING)}) - {bytearray}
"""Types that need neither converting nor copying."""
_ONLY_STR = frozenset({str})


def plain(value: Any) -> Any:
    """A plain copy of a value. Raises `Fault`."""
    return Plain().copy(value)


def storable(value: Any) -> Any:
    """The same, with text in the place of paths, addresses, URLs and secrets."""
    return Plain(as_text=True).copy(value)


class Plain(Walk):
    """Makes a plain copy. What cannot be stored is left as it is, for the codec to refuse."""

    textual = 0
    """How many values of a textual type were met."""
    unstorable = 0
    """How many values of any other type that cannot be stored were left as they are."""
    met_secret = False
    lost_a_class = False
    """Whether anything was met but dicts, lists and scalars, whose classes the copy keeps."""

    def __init__(self, as_text: bool = False, serializers: bool = True) -> None:
        super().__init__()
        self._as_text = as_text
        self._serializers = serializers
        self.sources: dict[int, Any] = {}
        """For each container made, by its id, the object that it was made from."""
        self.serialized: dict[int, Any] = {}
        """For each value that went through a model's serializer, by its id, what came out."""

    def convert(self, value: Any, depth: int) -> Any:
        kind: type = type(value)
        if kind in AS_THEY_ARE:
            return value
        if kind is list and AS_THEY_ARE.issuperset(map(type, value)):  # the usual list, quickly
            self.spend(2 * len(value))
            return value.copy()
        if kind is dict or kind is list:
            return self.enter(value, depth)
        self.lost_a_class = True
        if _is_entered(kind):
            return self.enter(value, depth)
        if isinstance(value, Enum):
            return self.convert(value.value, depth)
        if isinstance(value, SCALARS):
            return bytearray(value) if isinstance(value, bytearray) else value
        if is_root_model(kind):
            return self.convert(value.root, depth)
        if is_textual(kind):
            self.textual += 1
            self.met_secret |= is_secret(kind)
            return self.convert(as_stored(value), depth) if self._as_text else value
        self.unstorable += 1
        return value

    def rebuild(self, value: Any, depth: int) -> Any:
        made = _rebuilder(value.__class__)(self, value, depth)
        self.sources[id(made)] = value
        return made

    def _dict(self, value: dict[Any, Any], depth: int) -> dict[Any, Any]:
        if type(value) is dict and _ONLY_STR.issuperset(map(type, value)):
            return self._fields(value.copy(), depth)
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
            return sorted(items, key=text_of)

    def _fields(self, fields: dict[Any, Any], depth: int) -> dict[Any, Any]:
        """Convert the values of a dict that is ours to change."""
        self.spend(2 * len(fields))
        for name, item in fields.items():
            if type(item) not in AS_THEY_ARE:
                try:
                    fields[name] = self.convert(item, depth)
                except Exception as error:
                    raise fault_at(error, name)  # noqa: B904
        return fields

    def _dataclass(self, instance: object, depth: int) -> dict[str, Any]:
        return self._fields(fields_of(instance), depth)

    def _struct(self, struct: msgspec.Struct, depth: int) -> Any:
        config = struct.__struct_config__
        fields = self._fields(fields_of(struct), depth)
        if config.tag_field is not None:
            fields = {config.tag_field: config.tag} | fields
        return list(fields.values()) if config.array_like else fields

    def _model(self, model: Any, depth: int) -> dict[str, Any]:
        """Fields as they are, since `model_dump` drops excluded ones and reformats others."""
        fields = fields_of(model)
        self.spend(2 * len(fields))
        for name, item in fields.items():
            if type(item) not in AS_THEY_ARE:
                try:
                    fields[name] = self._field_of_model(model, name, item, depth)
                except Exception as error:
                    raise fault_at(error, name)  # noqa: B904
        return fields

    def _field_of_model(self, model: Any, name: str, item: Any, depth: int) -> Any:
        """Only a field that cannot be stored as it is goes through its serializer.

        A textual value needs none, and uses one only if that turns it into something storable.
        """
        counts = self.textual, self.unstorable
        own = self.convert(item, depth)
        own_counts = self.textual, self.unstorable
        if own_counts == counts or not self._serializers:
            return own
        needs_serializer = self.unstorable > counts[1]
        try:
            dumped = model.model_dump(include={name}, by_alias=False, warnings=False)
        except Exception:  # a serializer of the whole model may look for the other fields
            if needs_serializer or not model.__pydantic_decorators__.model_serializers:
                raise
            return own
        if name not in dumped:  # it is excluded
            return own
        self.textual, self.unstorable = counts
        serialized = self.convert(dumped[name], depth)
        if needs_serializer or (self.textual, self.unstorable) == counts:
            self.serialized[id(item)] = serialized
            return serialized
        self.textual, self.unstorable = own_counts
        return own


@lru_cache(maxsize=256)
def _is_entered(cls: Any) -> bool:
    return (has_fields(cls) or issubclass(cls, CONTAINERS)) and not issubclass(cls, Enum)


@lru_cache(maxsize=256)
def _rebuilder(cls: Any) -> Callable[[Plain, Any, int], Any]:
    if is_model(cls):
        return Plain._model
    if issubclass(cls, dict):
        return Plain._dict
    if issubclass(cls, CONTAINERS):
        return Plain._collection
    if issubclass(cls, msgspec.Struct):
        return Plain._struct
    return Plain._dataclass


def text_of(item: Any) -> bytes:
    """As it would be stored, to sort or match items by."""
    try:
        return encode(storable(item))
    except Fault:  # the write reports it, with the whole path
        return b""

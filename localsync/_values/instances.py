"""The instances of schemas: telling their kinds apart, and reading their fields."""

import dataclasses
from functools import lru_cache
from typing import Any

import msgspec

from localsync._values.missing import MISSING

_UNSET = msgspec.UNSET


@lru_cache(maxsize=256)
def is_model(cls: type) -> bool:
    """Whether it is a pydantic model's class, told without importing pydantic."""
    return hasattr(cls, "model_validate") and hasattr(cls, "model_fields")


def is_pydantic_dataclass(cls: Any) -> bool:
    """Of any version. Version 1 keeps a model beside it, and later ones a validator."""
    marks = "__pydantic_validator__", "__pydantic_model__"
    return dataclasses.is_dataclass(cls) and any(hasattr(cls, mark) for mark in marks)


def is_root_model(cls: type) -> bool:
    return getattr(cls, "__pydantic_root_model__", False)


@lru_cache(maxsize=256)
def has_fields(cls: type) -> bool:
    """Whether its instances are stored field by field."""
    if is_model(cls):
        return not is_root_model(cls)
    return hasattr(cls, "__dataclass_fields__") or issubclass(cls, msgspec.Struct)


def fields_of(instance: Any) -> dict[str, Any]:
    """The fields that are set, as they are, by the names that they are stored under."""
    cls: Any = instance.__class__
    if is_model(cls):
        known = cls.__pydantic_fields__
        fields = {name: item for name, item in vars(instance).items() if name in known}
        return fields | (instance.__pydantic_extra__ or {})
    fields = {}
    for name, attribute in field_names(cls):
        item = getattr(instance, attribute, _UNSET)
        if item is not _UNSET and item is not MISSING:
            fields[name] = item
    return fields


@lru_cache(maxsize=256)
def field_names(cls: Any) -> list[tuple[str, str]]:
    """Each stored name, with its attribute."""
    if is_model(cls):
        return [(name, name) for name in cls.__pydantic_fields__]
    if issubclass(cls, msgspec.Struct):
        return list(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
    return [(field.name, field.name) for field in dataclasses.fields(cls)]

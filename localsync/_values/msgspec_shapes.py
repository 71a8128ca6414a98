"""The shape of what msgspec validates: dataclasses, TypedDicts and Structs."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, get_origin
from uuid import UUID

import msgspec
from msgspec import inspect

from localsync._values import pydantic_shapes
from localsync._values.instances import has_fields, is_pydantic_dataclass
from localsync._values.pydantic_version import check_pydantic, is_from_pydantic
from localsync._values.shapes import Leeway, Shape, Trait
from localsync._values.textual import STANDARD
from localsync._values.value_types import (
    ANY_TYPE,
    ValueType,
    ValueTypes,
    types_of_class,
    types_of_values,
)

_CLASSES: dict[type, type] = {
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.DecimalType: Decimal,
    inspect.StrType: str,
    inspect.BytesType: bytes,
    inspect.ByteArrayType: bytearray,
    inspect.UUIDType: UUID,
    inspect.DateType: date,
    inspect.DateTimeType: datetime,
    inspect.TimeType: time,
    inspect.TimeDeltaType: timedelta,
    inspect.ListType: list,
    inspect.SetType: set,
    inspect.FrozenSetType: frozenset,
    inspect.TupleType: tuple,
    inspect.VarTupleType: tuple,
    inspect.NamedTupleType: tuple,
    inspect.DictType: dict,
    inspect.TypedDictType: dict,
}


def validator_of(cls: Any) -> Callable[[Any, bool], Any]:
    """As pydantic's. There are no aliases here."""
    return lambda value, aliases: msgspec.convert(value, cls, builtin_types=(bytes, bytearray))


def shape_of(cls: Any) -> Shape:
    return _Reader().read(inspect.type_info(cls))


def shape_within_pydantic(cls: type) -> Shape:
    """For a class that pydantic takes as it is, and cannot make from its stored fields."""
    if not issubclass(cls, msgspec.Struct):
        return Shape(cls)
    return _built(shape_of(cls), validator_of(cls))


class _Reader:
    def __init__(self) -> None:
        self._classes: dict[Any, Shape] = {}

    def read(self, info: inspect.Type) -> Shape:
        seen_as = _seen_as(info)
        match info:
            case inspect.Metadata():
                return self.read(info.type)
            case inspect.NoneType():
                return Shape(type(None), seen_as=())
            case inspect.UnionType():
                return Shape(members=[self.read(member) for member in info.types])
            case inspect.CollectionType():
                cls = list if isinstance(info, inspect.ListType) else None
                return Shape(cls, item=self.read(info.item_type), seen_as=seen_as)
            case inspect.TupleType():
                return Shape(
                    parts=dict(enumerate(map(self.read, info.item_types))), seen_as=seen_as
                )
            case inspect.DictType():
                key, item = self.read(info.key_type), self.read(info.value_type)
                return Shape(dict, key=key, item=item, seen_as=seen_as)
            case inspect.CustomType():
                return _custom(info.cls)
            case inspect.DataclassType() if is_pydantic_dataclass(_class(info.cls)):
                return _by_pydantic(info.cls)  # msgspec would make one without its rules
            case (
                inspect.DataclassType()
                | inspect.StructType()
                | inspect.TypedDictType()
                | inspect.NamedTupleType()
            ):
                return self._classes.get(info.cls) or self._with_fields(info)
        return Shape(seen_as=seen_as)

    def _with_fields(self, info: Any) -> Shape:
        if isinstance(info, inspect.TypedDictType):
            shape = Shape(dict)
        else:
            shape = Shape(_class(info.cls), {Trait.INSTANCE})
        shape.seen_as, shape.is_closed = _seen_as(info), True
        if hasattr(info.cls, "__post_init__"):
            shape.leeway = Leeway.VALUES
        self._classes[info.cls] = shape  # before its fields, which may lead back to it
        parts = {}
        if getattr(info, "tag_field", None) is not None:
            parts[info.tag_field] = Shape(literals=(info.tag,), seen_as=types_of_values([info.tag]))
        parts |= {field.encode_name: self.read(field.type) for field in info.fields}
        if isinstance(info, inspect.NamedTupleType) or getattr(info, "array_like", False):
            shape.parts.update(enumerate(parts.values()))
            shape.aliases.update(zip(parts, shape.parts, strict=True))
        else:
            shape.parts.update(parts)
        for field in info.fields:
            if field.default is not msgspec.NODEFAULT:
                step = shape.aliases.get(field.encode_name, field.encode_name)
                shape.defaults[step] = field.default
        return shape


def _seen_as(info: inspect.Type) -> ValueTypes:
    match info:
        case inspect.EnumType():
            return types_of_values(info.cls.__members__.values()) or ANY_TYPE
        case inspect.LiteralType():
            return types_of_values(info.values)
        case inspect.StructType() if info.array_like:
            return (ValueType.LIST,)
        case inspect.StructType() | inspect.DataclassType() if has_fields(_class(info.cls)):
            return (ValueType.DICT,)
    return types_of_class(_CLASSES.get(type(info)), is_aware=getattr(info, "tz", None))


def _custom(annotation: Any) -> Shape:
    """A class that msgspec only checks with `isinstance`."""
    cls = _class(annotation)
    if not isinstance(cls, type):
        return Shape()
    if issubclass(cls, STANDARD):
        build = partial(_from_text, cls)
        return Shape(cls, {Trait.TEXTUAL, Trait.BUILT}, build=build, seen_as=(ValueType.STR,))
    if is_from_pydantic(cls):
        return _by_pydantic(annotation)
    return Shape()


def _from_text(cls: type, value: Any, aliases: bool) -> Any:
    return cls(value) if isinstance(value, str) else value


def _by_pydantic(annotation: Any) -> Shape:
    check_pydantic(_class(annotation))
    shape = pydantic_shapes.shape_of(annotation, shape_within_pydantic)
    return _built(shape, pydantic_shapes.validator_of(annotation))


def _built(shape: Shape, build: Callable[[Any, bool], Any]) -> Shape:
    return Shape(members=[shape], traits={Trait.BUILT}, build=build)


def _class(annotation: Any) -> Any:
    """`Box` of `Box[int]`."""
    return get_origin(annotation) or annotation

"""Typed rows: plain dicts validated into dataclasses, TypedDicts, Structs and pydantic models."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, get_origin

import msgspec

from localsync._values import msgspec_shapes, pydantic_shapes
from localsync._values.complaints import blamed_field, complaint, discreet_complaint
from localsync._values.instances import is_model, is_pydantic_dataclass
from localsync._values.keys import KeyFields, key_names
from localsync._values.limits import Fault
from localsync._values.outlines import UNKNOWN, Outline, outline_of_rows
from localsync._values.pydantic_version import check_pydantic, is_from_pydantic
from localsync._values.rewriting import built, encoded_plain
from localsync._values.shapes import Shape, Trait


class Schema:
    """Validates plain dicts into instances of a user's class."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self._class = get_origin(cls) or cls  # `Box` of `Box[int]`
        if not isinstance(self._class, type):
            raise _no_schema(cls)
        self.name: str = self._class.__name__
        self._pydantic = is_from_pydantic(self._class) or is_pydantic_dataclass(self._class)
        self.fields: frozenset[str] | None
        """The fields that the class knows, or None if it takes any."""
        self.aliases: dict[str, str] = {}
        """Another name that a write may give a field -> the name that it is stored under."""
        self._written: dict[str, str] = {}
        """The same, with the names under which an `AliasPath` starts."""
        self.stores_encoded = is_model(self._class)
        """Whether Base64 and JSON are stored as the validator takes them, or as a row holds them.

        Existing files have both: a model's rows were always read as input, and the others' not.
        """
        self._outlines: dict[KeyFields, Outline] = {}
        self._validate: Callable[[Any, bool], Any]
        if self._pydantic:
            check_pydantic(self._class)
            self._read_pydantic_fields()
            self._validate = pydantic_shapes.validator_of(cls)
        else:
            self.fields = _msgspec_fields(cls)
            self._validate = msgspec_shapes.validator_of(cls)
            self.shape = msgspec_shapes.shape_of(cls)  # now, as it may refuse a field's type

    @cached_property
    def shape(self) -> Shape:
        """A model's is read on first use, since its forward references may be open until then."""
        return pydantic_shapes.shape_of(self.cls, msgspec_shapes.shape_within_pydantic)

    def outline(self, key: KeyFields) -> Outline:
        """What queries can find in its rows, in a store with these key fields. It never raises."""
        if key not in self._outlines:
            key_fields = key_names(key)
            try:
                self._outlines[key] = outline_of_rows(self.shape, self.name, key_fields)
            except Exception:  # as for a model that is not fully defined yet
                return UNKNOWN
        return self._outlines[key]

    def made(self, row: object) -> bool:
        """Whether `row` is an instance of the class. `isinstance` would refuse a TypedDict."""
        return self._class in type(row).__mro__

    def field_holds(self, name: str, trait: str) -> bool:
        """Whether there is such a place anywhere within a top-level field."""
        if not self._has_shape():
            return False
        parts = [shape.part(self._written.get(name, name)) for shape in self._row_shapes]
        return any(trait in part.holds for part in parts)

    def is_encoded_at(self, steps: tuple[str | int, ...]) -> bool:
        """Whether a path ends at a value that is stored as Base64 or JSON, or leads through one."""
        return self.stores_encoded and self._has_shape() and self.shape.is_encoded_at(steps)

    def as_input(self, stored: dict[str, Any]) -> dict[str, Any]:
        """Stored fields, as the validator takes them."""
        if not self._encodes_stored:
            return stored
        fields: dict[str, Any] = encoded_plain(self.shape, stored)
        return fields

    def validate(self, data: dict[str, Any], *, aliases: bool) -> Any:
        """An instance made from a row being written, which may hold no unknown field."""
        if self.fields is not None and not self.fields.issuperset(data):
            unknown = next(name for name in data if name not in self.fields)
            raise Fault(f"is not a field of {self.name}", unknown)
        return self._convert(data, aliases)

    def load(self, data: dict[str, Any]) -> Any:
        """An instance made from the fields that the class knows. It may share parts of `data`."""
        if self.fields is not None and not self.fields.issuperset(data):
            data = {name: value for name, value in data.items() if name in self.fields}
        # Rows are stored by field name. A stored alias would outlive an update, and hide it.
        return self._convert(data, aliases=False, is_stored=True)

    def _convert(self, data: dict[str, Any], aliases: bool, is_stored: bool = False) -> Any:
        try:
            ready = self.as_input(data) if is_stored and self._encodes_stored else data
            if self._builds:
                ready = built(self.shape, ready, aliases)
            return self._validate(ready, aliases)
        except Exception as error:  # a user's validator may raise anything
            fault = self._misfit(error, data)
        raise fault  # out here, so that an error which quotes a secret is not its context

    def _has_shape(self) -> bool:
        """False for a model that is not fully defined. Every row then fails, and says so."""
        try:
            return self.shape is not None
        except Exception:
            return False

    @cached_property
    def _encodes_stored(self) -> bool:
        return not self.stores_encoded and Trait.ENCODED in self.shape.holds

    @cached_property
    def _builds(self) -> bool:
        return Trait.BUILT in self.shape.holds

    @cached_property
    def _row_shapes(self) -> list[Shape]:
        """The shapes that have the row's fields. A root model's is within it."""
        return [inner for shape in self.shape.choices for inner in _within_root(shape)]

    def _misfit(self, error: Exception, data: dict[str, Any]) -> Fault:
        path: list[object] = []
        if isinstance(error, Fault) and isinstance(error.__cause__, Exception):  # from `built`
            path, error = error.path, error.__cause__
        field = blamed_field(error, self.fields or (), self._written)
        if self._has_shape() and Trait.SECRET in self.shape.holds:
            secrets = [item for name, item in data.items() if self.field_holds(name, Trait.SECRET)]
            has_secret_keys = Trait.SECRET_KEY in self.shape.holds
            problem, cause = discreet_complaint(error, secrets, has_secret_keys), None
        else:
            problem, cause = complaint(error), error
        fault = Fault(f"does not fit {self.name}: {problem}", *path, field=field)
        fault.__cause__ = cause
        return fault

    def _read_pydantic_fields(self) -> None:
        cls = self._class
        if not is_model(cls) and not is_pydantic_dataclass(cls):
            raise _no_schema(cls)
        fields = cls.__pydantic_fields__
        for name, field in fields.items():
            for choice in _alias_choices(field):
                written = choice if isinstance(choice, str) else choice.path[0]
                if written in fields:
                    continue  # the field of that name comes first
                self._written.setdefault(written, name)
                if isinstance(choice, str):
                    self.aliases[written] = name
        names = frozenset({*fields, *self._written, *getattr(cls, "__dataclass_fields__", ())})
        takes_any = is_model(cls) and cls.model_config.get("extra") == "allow"
        self.fields = None if takes_any else names


def _within_root(shape: Shape) -> list[Shape]:
    return shape.members[0].choices if shape.members else [shape]


def _msgspec_fields(cls: Any) -> frozenset[str]:
    info = msgspec.inspect.type_info(cls)
    if isinstance(info, msgspec.inspect.StructType) and not info.array_like:
        names = {field.encode_name for field in info.fields}
        if info.tag_field is not None:
            names.add(info.tag_field)
        return frozenset(names)
    if isinstance(info, msgspec.inspect.DataclassType | msgspec.inspect.TypedDictType):
        return frozenset(field.encode_name for field in info.fields)
    raise _no_schema(cls)


def _no_schema(cls: Any) -> TypeError:
    return TypeError(
        f"schema must be a dataclass, TypedDict, msgspec Struct or pydantic model, not {cls!r}"
    )


def _alias_choices(field: Any) -> list[Any]:
    """A pydantic field's aliases. Each is a `str` or an `AliasPath`."""
    alias = field.validation_alias
    if alias is None:
        return []
    return list(getattr(alias, "choices", [alias]))

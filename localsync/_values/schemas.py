"""Typed rows: plain dicts validated into dataclasses, TypedDicts, Structs and pydantic models."""

from collections.abc import Iterable, Iterator
from typing import Any, get_origin

import msgspec

from localsync._values.limits import Fault
from localsync._values.plain import is_model
from localsync._values.plain import plain as plain


class Schema:
    """Validates plain dicts into instances of a user's class."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self._class = get_origin(cls) or cls  # `Box` of `Box[int]`
        self._pydantic = is_model(cls)
        self.fields: frozenset[str] | None = _field_names(cls)
        """The fields that the class knows, or None if it takes any."""
        self.aliases = _aliases(cls) if self._pydantic else {}
        """Another name that a write may give a field -> the name that it is stored under."""
        self.name: str = self._class.__name__

    def made(self, row: object) -> bool:
        """Whether `row` is an instance of the class. `isinstance` would refuse a TypedDict."""
        return self._class in type(row).__mro__

    def validate(self, data: dict[str, Any]) -> Any:
        """An instance made from a row being written, which may hold no unknown field."""
        for name in data:
            if self.fields is not None and name not in self.fields:
                raise Fault(f"is not a field of {self.name}", name)
        return self._convert(data, aliases=True)

    def load(self, data: dict[str, Any]) -> Any:
        """An instance made from the fields that the class knows. It may share parts of `data`."""
        if self.fields is not None and not self.fields.issuperset(data):
            data = {name: value for name, value in data.items() if name in self.fields}
        # Rows are stored by field name. A stored alias would outlive an update, and hide it.
        return self._convert(data, aliases=False)

    def _convert(self, data: dict[str, Any], aliases: bool) -> Any:
        try:
            if self._pydantic:
                return self.cls.model_validate(data, strict=False, by_name=True, by_alias=aliases)
            return msgspec.convert(data, self.cls, builtin_types=(bytes, bytearray))
        except Exception as error:  # a user's validator may raise anything
            problem = " ".join(str(error).split())
            field = self._blamed_field(error)
            raise Fault(f"does not fit {self.name}: {problem}", field=field) from error

    def _blamed_field(self, error: Exception) -> str | None:
        """The top-level field that a validator's error is about, by its stored name."""
        if self._pydantic:
            return _field_in_pydantic_error(error, self.cls)
        if isinstance(error, msgspec.ValidationError):
            return _field_in_msgspec_error(str(error), self.fields or ())
        return None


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


def _field_in_pydantic_error(error: Exception, model: Any) -> str | None:
    """The field of the first of pydantic's complaints, which may call it by an alias."""
    if not type(error).__module__.startswith("pydantic") or not hasattr(error, "errors"):
        return None  # a validator raised something that pydantic does not wrap
    place = error.errors()[0]["loc"]
    if not place:
        return None
    name = str(place[0])
    if name in model.model_fields:
        return name
    for field_name, field in model.model_fields.items():
        if name in _written_names(field):
            return str(field_name)
    return name


def _field_names(cls: Any) -> frozenset[str] | None:
    if isinstance(get_origin(cls) or cls, type):
        if is_model(cls):
            takes_any = cls.model_config.get("extra") == "allow"
            return None if takes_any else frozenset(_names_and_aliases(cls))
        info = msgspec.inspect.type_info(cls)
        if isinstance(info, msgspec.inspect.StructType) and not info.array_like:
            names = {field.encode_name for field in info.fields}
            if info.tag_field is not None:
                names.add(info.tag_field)
            return frozenset(names)
        if isinstance(info, msgspec.inspect.DataclassType | msgspec.inspect.TypedDictType):
            return frozenset(field.encode_name for field in info.fields)
    raise TypeError(
        f"schema must be a dataclass, TypedDict, msgspec Struct or pydantic model, not {cls!r}"
    )


def _aliases(model: Any) -> dict[str, str]:
    """An alias that is also the name of a field is left out, since that field comes first."""
    aliases = {}
    for name, field in model.model_fields.items():
        for choice in _alias_choices(field):
            if isinstance(choice, str) and choice not in model.model_fields:
                aliases[choice] = name
    return aliases


def _names_and_aliases(model: Any) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        yield from _written_names(field)


def _written_names(field: Any) -> list[str]:
    """The other top-level names under which a write may give a pydantic field."""
    names = []
    for choice in _alias_choices(field):
        if isinstance(choice, str):
            names.append(choice)
        else:
            names.append(choice.path[0])
    return names


def _alias_choices(field: Any) -> list[Any]:
    """A pydantic field's aliases. Each is a `str` or an `AliasPath`."""
    alias = field.validation_alias
    if alias is None:
        return []
    return list(getattr(alias, "choices", [alias]))

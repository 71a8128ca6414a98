"""The shape of what pydantic validates, read from its core schema.

That is pydantic's own account of a class, with generics and forward references resolved. Nothing
here runs unless a schema uses pydantic, so the imports find it loaded.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

from localsync._values.encodings import Base64, Json
from localsync._values.instances import is_model
from localsync._values.shapes import Leeway, Shape, Trait
from localsync._values.textual import is_secret, is_textual
from localsync._values.value_types import (
    ANY_TYPE,
    ValueType,
    ValueTypes,
    types_of_class,
    types_of_values,
)

Core: TypeAlias = Mapping[str, Any]

_CLASSES: dict[str, type] = {
    "none": type(None),
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
    "bytes": bytes,
    "list": list,
    "set": set,
    "frozenset": frozenset,
    "tuple": tuple,
    "dict": dict,
    "typed-dict": dict,
}
_SEEN_AS = _CLASSES | {
    "decimal": Decimal,
    "uuid": UUID,
    "date": date,
    "datetime": datetime,
    "time": time,
    "timedelta": timedelta,
}
_SECRETS = {"SecretStr": str, "SecretBytes": bytes}
_LEEWAYS = {
    "function-before": Leeway.SUBCLASSES,
    "function-after": Leeway.VALUES,
    "function-wrap": Leeway.ANYTHING,
    "chain": Leeway.ANYTHING,
}
# For a node that only wraps another, where the one for Python input is.
_WRAPPED = ("schema", "lax_schema", "python_schema")
_INNER = {"items_schema", "keys_schema", "values_schema", "fields"}


def validator_of(cls: Any) -> Callable[[Any, bool], Any]:
    """A function of a value, and of whether its fields may go by their aliases."""
    import pydantic

    validate = cls.model_validate if _is_model(cls) else pydantic.TypeAdapter(cls).validate_python
    return lambda value, aliases: validate(value, strict=False, by_name=True, by_alias=aliases)


def shape_of(cls: Any, arbitrary: Callable[[type], Shape]) -> Shape:
    """`arbitrary` gives the shape of a class that pydantic only checks with `isinstance`."""
    import pydantic

    core = cls.__pydantic_core_schema__ if _is_model(cls) else pydantic.TypeAdapter(cls).core_schema
    return _Reader(arbitrary).read(core)


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and is_model(annotation)


class _Reader:
    def __init__(self, arbitrary: Callable[[type], Shape]) -> None:
        self._arbitrary = arbitrary
        self._definitions: dict[str, Core] = {}
        self._defined: dict[str, Shape] = {}
        self._keeps_enums = True

    def read(self, core: Core) -> Shape:
        shape = self._read(core)
        traits = _textual_traits(core)
        if traits:
            is_text = Trait.SECRET not in traits  # a secret is seen as whatever it hides
            seen_as = (ValueType.STR,) if is_text else ANY_TYPE
            shape = Shape(members=[shape], traits=traits, seen_as=seen_as)
        leeway = _leeway(core)
        if leeway > shape.leeway:  # a copy, as other places may have the same shape
            return dataclasses.replace(shape, leeway=leeway)
        return shape

    def _read(self, core: Core) -> Shape:
        match core["type"]:
            case "definitions":
                self._definitions |= {each["ref"]: each for each in core["definitions"]}
                return self.read(core["schema"])
            case "definition-ref":
                return self._reference(core["schema_ref"])
            case "model" | "dataclass":
                return self._instance(core)
            case "model-fields" | "dataclass-args" | "typed-dict":
                return self._fields(core)
            case "nullable":
                return Shape(members=[Shape(type(None), seen_as=()), self.read(core["schema"])])
            case "union":
                choices = [each[0] if isinstance(each, tuple) else each for each in core["choices"]]
                return self._union(choices)
            case "tagged-union":
                return self._union(core["choices"].values())
            case "json":
                inner = self.read(core.get("schema", {"type": "any"}))
                return Shape(members=[inner], traits={Trait.ENCODED}, encoding=Json())
            case "function-after" if hasattr(_owner(core), "encoder"):
                encoding = Base64(_owner(core).encoder)
                inner = self.read(core["schema"])
                return Shape(members=[inner], traits={Trait.ENCODED}, encoding=encoding)
            case "chain":
                return self._chain(core["steps"])
            case "named-tuple":
                return self._named_tuple(core["cls"], core["fields"])
            case "call":  # a named tuple, in older versions
                fields = core["arguments_schema"].get("arguments_schema", [])
                return self._named_tuple(core["function"], fields)
            case "enum":
                seen_as = types_of_values(core["members"]) or ANY_TYPE
                return Shape(core["cls"] if self._keeps_enums else None, seen_as=seen_as)
            case "literal":
                literals = tuple(getattr(v, "value", v) for v in core["expected"])
                return Shape(literals=literals, seen_as=types_of_values(literals))
            case "is-instance":
                return self._checked_class(core["cls"])
        for name in _WRAPPED:
            if name in core:
                return self.read(core[name])
        return self._container(core)

    def _reference(self, ref: str) -> Shape:
        if ref not in self._defined:
            self._defined[ref] = shape = Shape()
            shape.members.append(self.read(self._definitions[ref]))
        return self._defined[ref]

    def _union(self, choices: Iterable[Core]) -> Shape:
        return Shape(members=list(map(self.read, choices)), is_guessed=True)

    def _chain(self, steps: list[Core]) -> Shape:
        """Checks come before or after the one step that describes the value."""
        described = [
            step for step in steps if step["type"] not in ("is-instance", "function-plain")
        ]
        return self.read((described or steps)[0])

    def _instance(self, core: Core) -> Shape:
        cls = core["cls"]
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        outer = self._keeps_enums
        self._keeps_enums = not config.get("use_enum_values", not outer)
        inner = self.read(core["schema"])
        self._keeps_enums = outer
        if core.get("root_model"):
            return Shape(cls, {Trait.INSTANCE}, members=[inner])
        shape = dataclasses.replace(inner, cls=cls, traits=inner.traits | {Trait.INSTANCE})
        shape.is_closed = not (is_model(cls) and config.get("extra") == "allow")
        if core["type"] == "dataclass" and not all(each.init for each in dataclasses.fields(cls)):
            shape.traits.add(Trait.BUILT)
            shape.build = _WithUninitializedFields(core, self._definitions)
        return shape

    def _fields(self, core: Core) -> Shape:
        shape = Shape(_CLASSES.get(core["type"]), seen_as=(ValueType.DICT,))
        extras = core.get("extra_behavior"), core.get("config", {}).get("extra_fields_behavior")
        shape.is_closed = "allow" not in extras
        fields = core["fields"]
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields}
        for name, field in fields.items():
            shape.parts[name] = self.read(field["schema"])
            if "default" in field["schema"]:
                shape.defaults[name] = field["schema"]["default"]
            for alias in _aliases(field.get("validation_alias")):
                if alias not in fields:
                    shape.aliases[alias] = name
                elif alias != name:
                    shape.traits.add(Trait.ALIAS_CLASH)
        if core.get("extras_schema"):
            shape.item = self.read(core["extras_schema"])
        return shape

    def _named_tuple(self, cls: type, fields: list[Core]) -> Shape:
        items = [self.read(field["schema"]) for field in fields]
        shape = Shape(cls, {Trait.INSTANCE}, parts=dict(enumerate(items)))
        shape.seen_as = (ValueType.TUPLE,)
        for place, field in enumerate(fields):
            if "default" in field["schema"]:
                shape.defaults[place] = field["schema"]["default"]
        return shape

    def _checked_class(self, cls: Any) -> Shape:
        if not isinstance(cls, type):
            return Shape()
        if is_secret(cls):
            seen_as = types_of_class(_SECRETS.get(cls.__name__))
            return Shape(cls, {Trait.TEXTUAL, Trait.SECRET}, seen_as=seen_as)
        if is_textual(cls):
            return Shape(cls, {Trait.TEXTUAL}, seen_as=(ValueType.STR,))
        return self._arbitrary(cls)

    def _container(self, core: Core) -> Shape:
        shape = Shape(_CLASSES.get(core["type"]), seen_as=_seen_as(core))
        items = core.get("items_schema") or core.get("values_schema")
        if isinstance(items, list):
            repeated = core.get("variadic_item_index")
            shape.parts = dict(enumerate(map(self.read, items)))
            shape.item = None if repeated is None else shape.parts.pop(repeated)
        elif items:
            shape.item = self.read(items)
        if core.get("keys_schema"):
            shape.key = self.read(core["keys_schema"])
        return shape


class _WithUninitializedFields:
    """Builds a dataclass with `init=False` fields, whose stored values pydantic would ignore.

    They are set and then `__post_init__` runs, as in a dataclass that msgspec makes.
    """

    def __init__(self, core: Core, definitions: Mapping[str, Core]) -> None:
        self._names = {each.name for each in dataclasses.fields(core["cls"]) if not each.init}
        self._whole = _compiled(core, definitions, core.get("config"))
        arguments = core
        while "fields" not in arguments or arguments is core:
            arguments = arguments["schema"]
        self._fields = {
            field["name"]: _compiled(field["schema"], definitions, core.get("config"))
            for field in arguments["fields"]
            if field["name"] in self._names
        }

    def __call__(self, data: Any, aliases: bool) -> Any:
        if not isinstance(data, dict):
            return data
        options = {"strict": False, "by_name": True, "by_alias": aliases}
        arguments = {name: item for name, item in data.items() if name not in self._names}
        instance = self._whole.validate_python(arguments, **options)
        for name, validator in self._fields.items():
            if name in data:
                object.__setattr__(instance, name, validator.validate_python(data[name], **options))
        if hasattr(instance, "__post_init__"):
            instance.__post_init__()
        return instance


def _compiled(core: Core, definitions: Mapping[str, Core], config: Any) -> Any:
    from pydantic_core import SchemaValidator

    unnamed = {name: value for name, value in core.items() if name != "ref"}
    whole: Any = {"type": "definitions", "schema": unnamed, "definitions": [*definitions.values()]}
    return SchemaValidator(whole, config)


def _aliases(alias: Any) -> list[str]:
    """An alias is a name, a path or a list of paths. Only a path of one step names the field."""
    if alias is None:
        return []
    if isinstance(alias, str):
        return [alias]
    paths = alias if isinstance(alias[0], list) else [alias]
    return [path[0] for path in paths if len(path) == 1]


def _seen_as(core: Core) -> ValueTypes:
    zone = core.get("tz_constraint")
    is_aware = None if zone is None else zone != "naive"
    return types_of_class(_SEEN_AS.get(core["type"]), is_aware=is_aware)


def _leeway(core: Core) -> int:
    """What this node's functions may do. pydantic's own for the textual types change nothing."""
    is_instance = core["type"] in ("model", "dataclass")
    serializer = _function(core.get("serialization", {}))
    is_stored_as_it_is = core["type"] in _SEEN_AS and not core.keys() & _INNER
    if serializer is not None and not _is_pydantics(serializer) and not is_stored_as_it_is:
        return Leeway.VALUES if is_instance else Leeway.ANYTHING
    if is_instance:
        return Leeway.VALUES if core.get("post_init") or core.get("custom_init") else Leeway.NONE
    function = _function(core)
    if _is_pydantics(function):
        name = getattr(function, "__name__", "")
        is_encoding = hasattr(_owner(core), "encoder")
        if is_encoding or _textual_traits(core) or name in ("path_validator", "wrap_val"):
            return Leeway.NONE
    return _LEEWAYS.get(core["type"], Leeway.NONE)


def _function(core: Core) -> Any:
    function = core.get("function")
    return function["function"] if isinstance(function, dict) else function


def _textual_traits(core: Core) -> set[str]:
    """Of the types that pydantic makes by a function, which only its name tells apart."""
    if core["type"] in ("url", "multi-host-url"):
        return {Trait.TEXTUAL}
    function = _function(core)
    name = getattr(function, "__qualname__", "") if _is_pydantics(function) else ""
    if name.startswith("Secret"):
        return {Trait.TEXTUAL, Trait.SECRET}
    return {Trait.TEXTUAL} if name.lower().startswith("ip") else set()


def _owner(core: Core) -> Any:
    """The object whose method the node's function is, if that is one of pydantic's."""
    function = _function(core)
    return getattr(function, "__self__", None) if _is_pydantics(function) else None


def _is_pydantics(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("pydantic.")

"""The shape of what pydantic validates, read from its core schema.

That is pydantic's own account of a class, with generics and forward references resolved. Nothing
here runs unless a schema uses pydantic, so the imports find it loaded.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from localsync._values.encodings import Base64, Json
from localsync._values.instances import is_model
from localsync._values.shapes import Shape, Trait
from localsync._values.textual import is_secret, is_textual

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
# For a node that only wraps another, where the one for Python input is.
_WRAPPED = ("schema", "lax_schema", "python_schema")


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
        return Shape(members=[shape], traits=traits) if traits else shape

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
                return Shape(members=[Shape(type(None)), self.read(core["schema"])])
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
                return Shape(core["cls"] if self._keeps_enums else None)
            case "literal":
                return Shape(literals=tuple(getattr(v, "value", v) for v in core["expected"]))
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
        if core["type"] == "dataclass" and not all(each.init for each in dataclasses.fields(cls)):
            shape.traits.add(Trait.BUILT)
            shape.build = _WithUninitializedFields(core, self._definitions)
        return shape

    def _fields(self, core: Core) -> Shape:
        shape = Shape(_CLASSES.get(core["type"]))
        fields = core["fields"]
        if isinstance(fields, list):
            fields = {field["name"]: field for field in fields}
        for name, field in fields.items():
            shape.parts[name] = self.read(field["schema"])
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
        return Shape(cls, {Trait.INSTANCE}, parts=dict(enumerate(items)))

    def _checked_class(self, cls: Any) -> Shape:
        if not isinstance(cls, type):
            return Shape()
        if is_secret(cls):
            return Shape(cls, {Trait.TEXTUAL, Trait.SECRET})
        return Shape(cls, {Trait.TEXTUAL}) if is_textual(cls) else self._arbitrary(cls)

    def _container(self, core: Core) -> Shape:
        shape = Shape(_CLASSES.get(core["type"]))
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

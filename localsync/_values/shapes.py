"""What a schema says about each place in a row, in one form for all kinds of schema.

It is worked out once for a schema. Each walk over a row then enters only the places that concern
it, so a schema pays for no feature that it does not use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, Protocol

from localsync._values.instances import field_names
from localsync._values.limits import fault_at
from localsync._values.value_types import ANY_TYPE, ValueTypes


class Trait:
    """What a place may hold, that asks for extra work. An enum would slow every write."""

    INSTANCE = "instance"
    """An instance with fields, which is stored without its class."""
    AMBIGUOUS = "ambiguous"
    """A union whose members may be stored alike, so that one could come back as another."""
    TEXTUAL = "textual"
    SECRET = "secret"
    SECRET_KEY = "secret key"
    """A dict that is keyed by secrets, so that the way to one of its values would show one."""
    ENCODED = "encoded"
    """A value that the validator decodes, and would decode again: Base64 or JSON."""
    BUILT = "built"
    """A value that the schema's validator cannot make by itself."""
    ALIAS_CLASH = "alias clash"
    """A field whose alias is the name of another."""


class Leeway:
    """How far the user's own code can take a value from what the schema says, within it too."""

    NONE = 0
    SUBCLASSES = 1
    """It runs before the validator, which lets an instance of a subclass pass."""
    VALUES = 2
    """It runs afterwards. An instance still has the fields of its class, but with any values."""
    ANYTHING = 3
    """It runs in place of the validator, or makes what is stored."""


class Encoding(Protocol):
    def encode(self, value: Any) -> Any:
        """What the validator must be given, for it to make this plain value."""

    def accept(self, given: str | bytes | bytearray) -> Any:
        """What a user gave as encoded already, unless it cannot be. Raises `Fault`."""


@dataclass(eq=False)
class Shape:
    """One place. With nothing set, it takes any value. Shapes can form cycles."""

    cls: type | None = None
    """The class that a value here has, if the schema names one."""
    traits: set[str] = field(default_factory=set)
    members: list[Shape] = field(default_factory=list)
    """It stands for these: a union's members, or the one shape that it wraps."""
    is_guessed: bool = False
    """Whether the validator picks a member by trying them. msgspec takes no such union."""
    parts: dict[str | int, Shape] = field(default_factory=dict)
    """Fields by their stored names, or the items of a tuple by position."""
    aliases: dict[str, str | int] = field(default_factory=dict)
    """Other names for the parts."""
    item: Shape | None = None
    """Every other item, or value of a dict."""
    key: Shape | None = None
    literals: tuple[Any, ...] = ()
    """The only values that it takes, if they are listed. They tell a union's members apart."""
    encoding: Encoding | None = None
    build: Callable[[Any, bool], Any] | None = None
    """Makes the value from a plain one. It is told whether fields may go by their aliases."""
    seen_as: ValueTypes = ANY_TYPE
    """What queries see here. Where that is not told, its members may tell."""
    is_closed: bool = False
    """Whether it has fields, and keeps none that its class or its parts do not name."""
    defaults: dict[str | int, Any] = field(default_factory=dict)
    """Those of its parts, where no function must be called for them."""
    leeway: int = Leeway.NONE

    def part(self, step: Any) -> Shape:
        """The shape of a field or an item."""
        return self.parts.get(self.aliases.get(step, step)) or self.item or ANYTHING

    @cached_property
    def holds(self) -> frozenset[str]:
        """The traits of this place and of all within it."""
        shapes = list(self._reachable())
        traits = {trait for shape in shapes for trait in shape.traits}
        if any(shape.is_guessed and shape.is_ambiguous for shape in shapes):
            traits.add(Trait.AMBIGUOUS)
        keys = (inner for shape in shapes if shape.key for inner in shape.key._reachable())
        if any(Trait.SECRET in key.traits for key in keys):
            traits.add(Trait.SECRET_KEY)
        return frozenset(traits)

    @cached_property
    def choices(self) -> list[Shape]:
        """What a value here can be, with unions and wrappers opened."""
        if not self.members or self.cls is not None:
            return [self]
        # Each once, or those of a recursive union would double at every level of `merged`.
        return list(dict.fromkeys(choice for member in self.members for choice in member.choices))

    @cached_property
    def is_union(self) -> bool:
        return sum(choice.cls is not type(None) for choice in self.choices) > 1

    @cached_property
    def is_ambiguous(self) -> bool:
        if self.cls is not None or not self.is_union:
            return False
        if not self.is_guessed:
            return any(member.is_ambiguous for member in self.members)
        if _have_distinct_tags([each for each in self.choices if each.cls is not type(None)]):
            return False
        return any(shape._is_stored_without_class() for shape in self._reachable())

    @cached_property
    def certain(self) -> dict[type, Shape]:
        """The classes that are sure to come back here as themselves, each with its choice."""
        if self.is_ambiguous:
            return {}
        return {choice.cls: choice for choice in self.choices if choice.cls is not None}

    @cached_property
    def settled(self) -> frozenset[type]:
        """Those of them in whose parts nothing is in doubt either."""
        return frozenset(cls for cls, each in self.certain.items() if not each.parts_name_classes)

    @cached_property
    def merged(self) -> Shape:
        """For a container here, which may be taken for any choice: what its parts may be."""
        steps = {step for choice in self.choices for step in (*choice.parts, *choice.aliases)}
        merged = Shape(
            item=_any_of([choice.item for choice in self.choices]),
            key=_any_of([choice.key for choice in self.choices]),
        )
        for step in steps:
            merged.parts[step] = _any_of([choice.part(step) for choice in self.choices]) or ANYTHING
        for choice in self.choices:
            merged.aliases |= choice.aliases
        return merged

    @cached_property
    def names_classes(self) -> bool:
        """Whether a value here, or within, could come back in another class."""
        return Trait.INSTANCE in self.holds or Trait.AMBIGUOUS in self.holds

    @cached_property
    def parts_name_classes(self) -> bool:
        return any(inner.names_classes for inner in self._inner())

    @cached_property
    def fields_that_name_classes(self) -> list[tuple[str, str]]:
        """Of a class with fields: each stored name, with its attribute."""
        fields = field_names(self.cls)
        return [(name, attribute) for name, attribute in fields if self.part(name).names_classes]

    def member_for(self, value: Any) -> Shape:
        """The member that a value is meant for: an instance by its class, a dict by its fields."""
        if len(self.members) == 1:
            return self.members[0]
        for cls in type(value).__mro__:
            for member in self.members:
                if any(choice.cls is cls and choice._fits(value) for choice in member.choices):
                    return member
        others = [member for member in self.members if member.cls is not type(None)]
        if len(others) == 1:
            return others[0]
        alike = [each for each in others if any(c._is_stored_as(value) for c in each.choices)]
        if len(alike) == 1:
            return alike[0]
        fitting = (each for each in alike if any(choice._fits(value) for choice in each.choices))
        return next(fitting, ANYTHING)

    def is_encoded_at(self, steps: tuple[str | int, ...]) -> bool:
        """Whether a path ends at an encoded value, or leads through one."""
        if Trait.ENCODED not in self.holds:
            return False
        if self.encoding is not None or any(each.is_encoded_at(steps) for each in self.members):
            return True
        if not steps:
            return False
        step = steps[0]
        if isinstance(step, int) or (self.key and Trait.ENCODED in self.key.holds):
            return True  # which item it reaches depends on the row
        return self.part(step).is_encoded_at(steps[1:])

    def map_parts(self, value: Any, change: Callable[[Shape, Any, Any], Any]) -> Any:
        """A copy of a plain container, with `change(shape, step, item)` for each of its items.

        A dict's keys and a set's members have no step.
        """
        if isinstance(value, set | frozenset):
            return type(value)(change(self.item or ANYTHING, None, item) for item in value)
        if not isinstance(value, dict | list | tuple):
            return value
        steps: Iterable[tuple[Any, Any]]
        steps = value.items() if isinstance(value, dict) else enumerate(value)
        items = []
        for step, item in steps:
            try:
                items.append(change(self.part(step), step, item))
            except Exception as error:
                raise fault_at(error, step)  # noqa: B904
        if not isinstance(value, dict):
            return type(value)(items)
        keys = [change(self.key or ANYTHING, None, key) for key in value]
        return dict(zip(keys, items, strict=True))

    def _is_stored_as(self, value: Any) -> bool:
        """Whether its values are stored as this kind of container: with names, or without."""
        if self.members:  # a root model
            return any(choice._is_stored_as(value) for choice in self.members[0].choices)
        has_names = self.key is not None or any(isinstance(step, str) for step in self.parts)
        if isinstance(value, dict):
            return has_names
        is_collection = bool(self.parts or self.item) and not has_names
        return is_collection and isinstance(value, list | tuple | set | frozenset)

    def _fits(self, value: Any) -> bool:
        """Whether a plain container has this shape's tags, or failing any, no unknown field."""
        if not self.parts or not isinstance(value, dict | list):
            return True
        items: Mapping[Any, Any] = value if isinstance(value, dict) else dict(enumerate(value))
        tags = [step for step in items if self.part(step).literals]
        if tags:
            return all(items[step] in self.part(step).literals for step in tags)
        return all(step in self.parts or step in self.aliases for step in items)

    def _is_stored_without_class(self) -> bool:
        """A set of instances is stored as a list."""
        is_enum_or_set = self.cls is not None and issubclass(self.cls, Enum | set | frozenset)
        return is_enum_or_set or Trait.INSTANCE in self.traits

    def _inner(self) -> list[Shape]:
        return [*self.members, *self.parts.values(), *filter(None, [self.item, self.key])]

    def _reachable(self) -> Iterator[Shape]:
        seen = {self}
        waiting = [self]
        while waiting:
            shape = waiting.pop()
            yield shape
            for inner in shape._inner():
                if inner not in seen:
                    seen.add(inner)
                    waiting.append(inner)


ANYTHING = Shape()


def _any_of(shapes: list[Shape | None]) -> Shape | None:
    members = [shape for shape in shapes if shape is not None and shape is not ANYTHING]
    return Shape(members=members, is_guessed=True) if members else None


def _have_distinct_tags(choices: list[Shape]) -> bool:
    """Whether there is a field whose listed values are different in each."""
    for step in choices[0].parts:
        listed = [choice.part(step).literals for choice in choices]
        tags = [tag for literals in listed for tag in literals]
        if all(listed) and all(tags.count(tag) == 1 for tag in tags):
            return all(Trait.INSTANCE in choice.traits for choice in choices)
    return False

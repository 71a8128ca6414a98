"""What queries can find at each place in a row, as far as its schema makes that certain.

An outline allows all that a row which fits the schema can hold there. Where the schema leaves any
doubt, it allows anything.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

from localsync._values.instances import field_names, has_fields
from localsync._values.shapes import ANYTHING, Leeway, Shape, Trait
from localsync._values.spelling import int_text
from localsync._values.value_types import SAMPLES, ValueType, ValueTypes, types_of_value

Outline: TypeAlias = "tuple[Form, ...]"
"""The forms that a value may have if it is not null. With none, it is always null."""

_SEQUENCES = (ValueType.LIST, ValueType.TUPLE)


@dataclass(eq=False, slots=True)
class Form:
    """A type of value, and what is within it. Forms can make cycles."""

    type: str
    name: str | None = None
    """That of the schema's class."""
    fields: dict[str, Outline] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)
    """A field's alias or attribute -> the name that queries know it by."""
    positions: list[Outline] = field(default_factory=list)
    """The items of a tuple whose length is fixed."""
    others: Outline | None = None
    """Any item, or the value of any other field. None if there can be none."""

    def at(self, step: str | int) -> Outline | None:
        """What a path finds by this step. None if there is never anything."""
        if self.type in _SEQUENCES:
            if isinstance(step, str):
                return None
            is_fixed = -len(self.positions) <= step < len(self.positions)
            return self.positions[step] if is_fixed else self.others
        if self.type == ValueType.SET:
            return None
        return self.fields.get(step if isinstance(step, str) else int_text(step), self.others)


UNKNOWN: Outline = (Form(ValueType.UNKNOWN),)
UNKNOWN[0].others = UNKNOWN

_BARE = {ValueType.UNKNOWN: UNKNOWN[0]} | {
    name: Form(
        name, others=UNKNOWN if isinstance(sample, list | tuple | frozenset | dict) else None
    )
    for name, sample in SAMPLES.items()
}


@lru_cache(maxsize=1024)
def of_types(types: ValueTypes) -> Outline:
    """With nothing known of what is within them."""
    return tuple([_BARE[name] for name in types])


def types_in(outline: Outline) -> ValueTypes:
    if len(outline) == 1:
        return (outline[0].type,)
    return tuple(dict.fromkeys([form.type for form in outline]))


def any_of(outlines: Iterable[Outline]) -> Outline:
    return tuple(dict.fromkeys([form for outline in outlines for form in outline]))


def within(outline: Outline, step: str | int) -> Outline | None:
    """What a path finds by this step. None if no form has such a part."""
    if len(outline) == 1:
        return outline[0].at(step)
    found = [part for form in outline if (part := form.at(step)) is not None]
    return any_of(found) if found or not outline else None


def outline_of_rows(shape: Shape, name: str, key_fields: Iterable[str]) -> Outline:
    """Queries see a row's key, even if the schema has no field for it."""
    outline = []
    for form in _Reader().read(shape, Leeway.NONE, is_row=True):
        fields = dict.fromkeys(key_fields, UNKNOWN) | form.fields
        outline.append(Form(form.type, name, fields, form.renamed, others=form.others))
    return tuple(outline)


class _Reader:
    def __init__(self) -> None:
        self._forms: dict[tuple[Shape, int, bool], Outline] = {}

    def read(self, shape: Shape, leeway: int, *, is_row: bool = False) -> Outline:
        return any_of(self._choice(*each, is_row) for each in _choices(shape, leeway, set()))

    def _choice(self, shape: Shape, leeway: int, is_row: bool) -> Outline:
        known = self._forms.get((shape, leeway, is_row))
        if known is not None:
            return known
        if not _is_certain(shape, leeway, is_row):
            return UNKNOWN
        types = shape.seen_as
        if types == (ValueType.SET,) and Trait.INSTANCE in shape.holds:
            types += (ValueType.LIST,)  # as a set of instances is stored
        if not (shape.parts or shape.item or shape.is_closed):
            return of_types(types)
        forms = tuple(map(Form, types))
        self._forms[shape, leeway, is_row] = forms  # before their parts, which may lead back here
        for form in forms:
            if form.type == ValueType.DICT:
                self._read_fields(form, shape, leeway)
            else:
                self._read_items(form, shape, leeway)
        return forms

    def _read_fields(self, form: Form, shape: Shape, leeway: int) -> None:
        form.renamed = {alias: str(name) for alias, name in shape.aliases.items()}
        if shape.cls is not None and has_fields(shape.cls):
            form.name = shape.cls.__name__
            for name, attribute in field_names(shape.cls):
                form.fields[name] = UNKNOWN  # the validator may not know of it
                form.renamed[attribute] = name
        for step in shape.parts:
            form.fields[str(step)] = self._part(shape, step, leeway)
        if not shape.is_closed:
            form.others = self.read(shape.item or ANYTHING, leeway)

    def _read_items(self, form: Form, shape: Shape, leeway: int) -> None:
        parts = [self._part(shape, step, leeway) for step in shape.parts]
        if shape.item is None:
            form.positions, form.others = parts, any_of(parts)
        else:
            form.others = any_of([*parts, self.read(shape.item, leeway)])

    def _part(self, shape: Shape, step: str | int, leeway: int) -> Outline:
        outline = self.read(shape.parts[step], leeway)
        if step not in shape.defaults:
            return outline
        return any_of([outline, _of_default(shape.defaults[step], shape.parts[step], outline)])


def _of_default(default: Any, shape: Shape, outline: Outline) -> Outline:
    """What a default adds to its field. It is not validated, as `tags: list[str] = ()` shows."""
    if has_fields(default.__class__):
        return () if any(each.cls is type(default) for each in shape.choices) else UNKNOWN
    types = types_of_value(default)
    if types == (ValueType.UNKNOWN,) and Trait.TEXTUAL in shape.holds:
        return ()
    return of_types(tuple(name for name in types if name not in types_in(outline)))


def _choices(
    shape: Shape, leeway: int, seen: set[tuple[Shape, int]]
) -> Iterator[tuple[Shape, int]]:
    """What a place may be, with unions and wrappers opened, each with the leeway that it has."""
    leeway = max(leeway, shape.leeway)
    if (shape, leeway) in seen:
        return
    seen.add((shape, leeway))
    if not shape.members or shape.seen_as != ANYTHING.seen_as:
        yield shape, leeway
        return
    for member in shape.members:
        yield from _choices(member, leeway, seen)


def _is_certain(shape: Shape, leeway: int, is_row: bool) -> bool:
    if shape.seen_as == ANYTHING.seen_as or leeway == Leeway.ANYTHING:
        return False
    if shape.cls is None or not has_fields(shape.cls):
        return leeway < Leeway.VALUES or not shape.seen_as
    return leeway == Leeway.NONE or is_row or not type.__subclasses__(shape.cls)

"""The classes that a row must keep, though it is stored without them.

A row is validated in its plain form, so the validator never sees which member of a union, or which
subclass, it was given. `expect` notes each place where that matters, and gives a check to run on
the row that comes back.

- An instance comes back in its own class; or in the nearest base class that the schema names
  there, if that has all its fields.
- Where the schema names no class, as under `Any`, an instance comes back as a dict.
- A value that went through a model's serializer comes back equal.
"""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import partial
from typing import Any, TypeAlias

from localsync._values.codec import CONTAINERS
from localsync._values.differences import is_same_value
from localsync._values.instances import fields_of, has_fields, is_root_model
from localsync._values.limits import Fault, fault_at
from localsync._values.missing import MISSING
from localsync._values.plain import AS_THEY_ARE, storable, text_of
from localsync._values.shapes import Shape, Trait

Check: TypeAlias = Callable[[Any], None]
"""Takes the value that came back. Raises `Fault`."""


def expect(shape: Shape, value: Any, serialized: Mapping[int, Any]) -> Check | None:
    """None where nothing is in doubt, as for an instance of the one class that fits its place."""
    kind: type = type(value)
    if kind in AS_THEY_ARE:
        return None
    if not serialized:
        if not shape.names_classes:
            return None
        if kind in shape.settled:
            return None
        certain = shape.certain.get(kind)
        if certain is not None and has_fields(kind) and certain.item is None:
            return _expect_fields(certain, _doubtful_fields(certain, value), serialized)
    if id(value) in serialized:
        is_its_text = is_same_value(storable(value), serialized[id(value)])
        if not is_its_text:
            return partial(_check_equal, value)
    choice = shape.certain.get(kind) or _choice_for(shape, value)
    is_container = kind in CONTAINERS and shape.is_ambiguous
    parts = _expect_parts(shape.merged if is_container else choice, value, serialized)
    if kind in shape.certain and id(value) not in serialized:
        return parts
    own = _expect_class(shape, choice, value, was_serialized=id(value) in serialized)
    if own is None or parts is None:
        return own or parts
    return partial(_check_both, own, parts)


def _doubtful_fields(shape: Shape, instance: Any) -> dict[str, Any]:
    return {
        name: getattr(instance, attribute, None)
        for name, attribute in shape.fields_that_name_classes
    }


def _choice_for(shape: Shape, value: Any) -> Shape:
    while shape.members and shape.cls is None:
        shape = shape.member_for(value)
    return shape


def _expect_class(shape: Shape, choice: Shape, value: Any, *, was_serialized: bool) -> Check | None:
    kind: type = type(value)
    if has_fields(kind) or is_root_model(kind):
        if not any(Trait.INSTANCE in each.traits for each in shape.choices):
            return None
        names = frozenset(fields_of(value))
        return partial(_check_instance, kind, _nearest_named(shape, kind), names)
    if was_serialized:
        is_in_doubt = shape.is_union and kind not in CONTAINERS
    else:  # the rest of the classes that a plain copy does not keep
        is_lost = isinstance(value, Enum | set | frozenset) or Trait.INSTANCE in choice.traits
        is_named = any(each.cls is kind for each in shape.choices)
        is_in_doubt = shape.is_ambiguous and is_lost and is_named
    return partial(_check_class, kind) if is_in_doubt else None


def _nearest_named(shape: Shape, kind: type) -> type | None:
    named = {_origin(choice.cls) for choice in shape.choices if Trait.INSTANCE in choice.traits}
    return next((base for base in map(_origin, kind.__mro__) if base in named), None)


def _origin(cls: Any) -> Any:
    """pydantic makes `Box[int]` a class of its own, which it takes for equal to `Box`."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _expect_parts(shape: Shape, value: Any, serialized: Mapping[int, Any]) -> Check | None:
    kind: type = type(value)
    if shape.members:  # a root model
        check = expect(shape.members[0], value.root if is_root_model(kind) else value, serialized)
        return check and (lambda back: check(getattr(back, "root", back)))
    if has_fields(kind):
        return _expect_fields(shape, fields_of(value), serialized)
    if isinstance(value, dict):
        if shape.parts:
            return _expect_fields(shape, value, serialized)
        return _expect_dict(shape, value, serialized)
    if isinstance(value, list | tuple | set | frozenset):
        if not serialized and _are_settled(shape, value):
            return None
        shapes = map(shape.part, range(len(value)))
        return _expect_items(shapes, value, serialized)
    return None


def _are_settled(shape: Shape, items: Iterable[Any]) -> bool:
    """The shortcut for the usual container of instances."""
    if shape.parts or shape.item is None:
        return False
    return shape.item.settled.issuperset(map(type, items))


def _expect_fields(
    shape: Shape, fields: Mapping[Any, Any], serialized: Mapping[int, Any]
) -> Check | None:
    checks = {}
    for name, item in fields.items():
        if type(item) not in AS_THEY_ARE:
            check = expect(shape.part(name), item, serialized)
            if check is not None:
                alias_of = shape.aliases.get(name)
                checks[alias_of if isinstance(alias_of, str) else name] = check
    return partial(_check_fields, checks) if checks else None


def _expect_dict(
    shape: Shape, value: dict[Any, Any], serialized: Mapping[int, Any]
) -> Check | None:
    keys = None
    if shape.key is not None and shape.key.names_classes:
        keys = _expect_items([shape.key] * len(value), value, serialized)
    items = None
    if serialized or not _are_settled(shape, value.values()):
        items = _expect_items(map(shape.part, value), value.values(), serialized)
    if keys is None and items is None:
        return None

    def check(back: Any) -> None:
        if isinstance(back, dict):
            if keys is not None:
                keys(list(back))
            if items is not None:
                items(list(back.values()))

    return check


def _expect_items(
    shapes: Iterable[Shape], items: Iterable[Any], serialized: Mapping[int, Any]
) -> Check | None:
    checks = [expect(shape, item, serialized) for shape, item in zip(shapes, items, strict=True)]
    if not any(checks):
        return None
    return partial(_check_items, checks, list(items))


# The checks


def _check_both(first: Check, second: Check, back: Any) -> None:
    first(back)
    second(back)


def _check_equal(value: Any, back: Any) -> None:
    if not is_same_value(value, back):
        raise Fault("would not come back equal from its serializer; make that keep all of it")


def _check_class(kind: type, back: Any) -> None:
    if type(back) is not kind:
        raise Fault(
            f"holds a {kind.__name__}, which would come back as a {type(back).__name__}; classes "
            "are not stored, so tell the members of the union apart, as by a Literal field or a tag"
        )


def _check_instance(kind: type, named: type | None, names: frozenset[str], back: Any) -> None:
    comes_as: type = type(back)
    if _origin(comes_as) is _origin(kind):
        return
    if named is None:
        takes_any_object = getattr(back, "model_config", {}).get("from_attributes")
        if takes_any_object or not (has_fields(comes_as) or is_root_model(comes_as)):
            return
        raise Fault(f"holds a {kind.__name__}, where the schema has a {comes_as.__name__}")
    if _origin(comes_as) is not named:
        _check_class(kind, back)
    lost = sorted(names - fields_of(back).keys())
    if lost:
        raise Fault(
            f"holds a {kind.__name__}, which would come back as a {comes_as.__name__}, without "
            f"{', '.join(map(repr, lost))}; name {kind.__name__} in the schema"
        )


def _check_fields(checks: Mapping[Any, Check], back: Any) -> None:
    fields = fields_of(back) if has_fields(back.__class__) else back
    if not isinstance(fields, dict):
        return  # a validator made something else of it
    for name, check in checks.items():
        item = fields.get(name, MISSING)
        if item is not MISSING:
            try:
                check(item)
            except Fault as fault:
                raise fault_at(fault, name)  # noqa: B904


def _check_items(checks: list[Check | None], given: list[Any], back: Any) -> None:
    if not isinstance(back, list | tuple | set | frozenset):
        return
    items = list(back)
    if len(items) == len(checks):
        pairs = zip(checks, items, strict=True)
        if not any(check and _fault(check, item) for check, item in pairs):
            return
    # A set has no order, and a validator may sort a list or thin it. So pair the items by value.
    by_text = {text_of(item): item for item in items}
    texts = list(map(text_of, given))
    is_sequence = isinstance(back, list | tuple)
    was_thinned = is_sequence and len(items) < len(given) and by_text.keys() <= set(texts)
    for place, (check, text) in enumerate(zip(checks, texts, strict=True)):
        if check is None or (was_thinned and text not in by_text):
            continue
        if text in by_text:
            fault = _fault(check, by_text[text])
        else:
            fault = _fault_of_changed(check, items, place)
        if fault is not None:
            raise fault_at(fault, place) if is_sequence else fault


def _fault_of_changed(check: Check, items: list[Any], place: int) -> Fault:
    """Why an item is not among those that came back. The one in its place may tell."""
    fault = _fault(check, items[min(place, len(items) - 1)]) if items else None
    return fault or Fault("has an item that would not come back as it is")


def _fault(check: Check, item: Any) -> Fault | None:
    try:
        check(item)
    except Fault as fault:
        return fault
    return None

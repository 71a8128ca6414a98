"""Making a plain row into what its schema's validator takes."""

from typing import Any

from localsync._values.instances import fields_of, has_fields, is_root_model
from localsync._values.plain import Plain
from localsync._values.shapes import Shape, Trait


def built(shape: Shape, value: Any, aliases: bool) -> Any:
    """A plain value, with the parts made that the validator cannot make by itself."""
    if Trait.BUILT not in shape.holds or shape.encoding is not None:
        return value
    if shape.members:
        value = built(shape.member_for(value), value, aliases)
    else:
        value = shape.map_parts(value, lambda part, _, item: built(part, item, aliases))
    return value if shape.build is None else shape.build(value, aliases)


def encoded_plain(shape: Shape, value: Any) -> Any:
    """A plain value whose Base64 and JSON are all decoded, with those encoded."""
    if Trait.ENCODED not in shape.holds:
        return value
    if not shape.members:
        return shape.map_parts(value, lambda part, _, item: encoded_plain(part, item))
    value = encoded_plain(shape.member_for(value), value)
    return value if shape.encoding is None else shape.encoding.encode(value)


def encoded(shape: Shape, original: Any, copy: Any, walk: Plain, *, is_input: bool) -> Any:
    """The plain `copy` that `walk` made of `original`, with Base64 and JSON encoded again.

    An instance holds such values decoded. A dict in the place of one is input, like the arguments
    of its constructor, and holds them encoded already.
    """
    if Trait.ENCODED not in shape.holds or id(original) in walk.serialized:
        return copy
    kind: type = type(original)
    if Trait.INSTANCE in shape.traits:
        if has_fields(kind) or is_root_model(kind):
            is_input = False
        elif isinstance(original, dict) or shape.members:
            is_input = True
        if is_root_model(kind):
            original = original.root
    if shape.members:
        return _encoded_member(shape, original, copy, walk, is_input)
    originals = _originals(original, copy, walk)

    def encode_part(part: Shape, step: Any, item: Any) -> Any:
        source = item if step is None else originals.get(step, item)
        return encoded(part, source, item, walk, is_input=is_input)

    made = shape.map_parts(copy, encode_part)
    walk.sources[id(made)] = original
    return made


def _encoded_member(shape: Shape, original: Any, copy: Any, walk: Plain, is_input: bool) -> Any:
    # Input that is no text can only be meant as the decoded value.
    if shape.encoding is not None and is_input and isinstance(copy, str | bytes | bytearray):
        return shape.encoding.accept(copy)
    member = shape.member_for(original)
    if shape.encoding is None:
        return encoded(member, original, copy, walk, is_input=is_input)
    return shape.encoding.encode(encoded(member, original, copy, walk, is_input=False))


def _originals(original: Any, copy: Any, walk: Plain) -> dict[Any, Any]:
    """What each item of a plain container was made from, by its name or position."""
    if isinstance(copy, list | tuple) and not isinstance(original, list | tuple):
        # A set of instances, or a Struct that is stored as an array.
        return {place: walk.sources.get(id(item), item) for place, item in enumerate(copy)}
    if isinstance(original, list | tuple):
        return dict(enumerate(original))
    if isinstance(original, dict):
        return dict(zip(copy, original.values(), strict=True))
    return fields_of(original) if has_fields(original.__class__) else {}

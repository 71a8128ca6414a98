"""A typed row comes back equal, or its write is refused.

A write goes the whole way before anything is stored: the user's value becomes a plain copy, that is
validated, the validated row is encoded, and the text is read back through the schema. What comes
back must equal the validated row, and have the classes that the user's value had.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

from localsync._values.codec import decode, encode
from localsync._values.differences import Difference, differences, is_equal
from localsync._values.expectations import Check, expect
from localsync._values.limits import Fault
from localsync._values.plain import Plain
from localsync._values.rewriting import encoded
from localsync._values.schemas import Schema
from localsync._values.shapes import Trait

Row: TypeAlias = dict[str, Any]
Finish: TypeAlias = Callable[[Row], Row]
"""Makes a validated row's fields into those to store."""


class Copy(msgspec.Struct):
    """A plain copy of a row, or of some of its fields."""

    fields: Row
    walk: Plain


def copy_of(schema: Schema, row: Any, *, to_store: bool, is_input: bool = False) -> Copy:
    """As it is stored, or else as the validator takes it.

    `is_input` is for a user's dict, as against a `TypedDict` that was validated.
    """
    walk = Plain(as_text=to_store)
    fields = walk.copy(row)
    if Trait.ENCODED in schema.shape.holds and (schema.stores_encoded or not to_store):
        fields = encoded(schema.shape, row, fields, walk, is_input=is_input)
    if type(fields) is not dict:  # a root model may be a list
        raise Fault(f"must be a dict or a {schema.name}, not {type(fields).__name__}")
    return Copy(fields, walk)


def expectation(schema: Schema, row: Any, copy: Copy) -> Check | None:
    return expect(schema.shape, row, copy.walk.serialized) if copy.walk.lost_a_class else None


def round_trip(
    schema: Schema,
    given: Row,
    check: Check | None,
    *,
    by_name: bool,
    finish: Finish | None = None,
) -> tuple[Row, bytes]:
    """The validated row's fields, and the text to store.

    `by_name` tells that the fields are those of an instance, which has them by name. An alias that
    is the name of another field must then not take that field's value.
    """
    aliases = not (by_name and Trait.ALIAS_CLASH in schema.shape.holds)
    fields, text, found = _attempt(schema, given, check, finish, aliases)
    if found and all(difference.is_default for difference in found):
        # The validator has met these defaults only now, as with `tags: list[str] = ()`.
        fields, text, found = _attempt(
            schema, schema.as_input(fields), check, finish, aliases=False
        )
    if found:
        raise _would_differ(min(found, key=lambda difference: difference.is_default))
    return fields, text


def _attempt(
    schema: Schema, given: Row, check: Check | None, finish: Finish | None, aliases: bool
) -> tuple[Row, bytes, list[Difference]]:
    row = schema.validate(given, aliases=aliases)
    copy = copy_of(schema, row, to_store=True)
    text = encode(copy.fields if finish is None else finish(copy.fields))
    back = schema.load(decode(text))
    if check is not None:
        check(back)
    equal = is_equal(row, back)
    # Equal values may still differ in class, as an `IntEnum` and its value do.
    if not equal or Trait.AMBIGUOUS in schema.shape.holds:
        own_check = expect(schema.shape, row, {})
        if own_check is not None:
            own_check(back)
    return copy.fields, text, [] if equal else differences(row, back, given)


def _would_differ(difference: Difference) -> Fault:
    """It shows no value, as one may be a secret."""
    kind, comes_as = type(difference.value), type(difference.back)
    if kind is not comes_as:
        problem = (
            f"holds a value of type {kind.__name__}, which would come back as {comes_as.__name__}; "
            "give the field a type that reads it back, and no other in its place"
        )
    else:
        problem = (
            "would not come back equal; a validator also runs when a row is read, so running it "
            "twice must change nothing more, and a serializer must lose nothing"
        )
    return Fault(problem, *difference.path)

"""Where the row that came back differs from the one that was validated."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from localsync._values.codec import encode, is_storable
from localsync._values.equality import attributes, deep_equals, defines_eq
from localsync._values.limits import Fault
from localsync._values.missing import MISSING
from localsync._values.plain import Plain


class Difference(NamedTuple):
    path: tuple[Any, ...]
    value: Any
    back: Any
    is_default: bool
    """Whether the value is a default that could be stored. Validators do not see defaults."""


def is_equal(row: Any, back: Any) -> bool:
    """The quick answer, which is nearly always yes. After a no, ask for the `differences`."""
    try:
        return bool(row == back)
    except Exception:  # as arrays do, and a signalling NaN
        return False


def is_same_value(value: Any, back: Any) -> bool:
    """Whether they are equal, or nothing can tell that they are not."""
    try:
        if deep_equals(value, back):
            return True
    except Exception:
        return type(value) is type(back)
    if not defines_eq(value) and not attributes(value):
        return type(value) is type(back)
    try:  # Python takes no time in a repeated hour for equal to one in another zone
        return encode(value) == encode(back)
    except Fault:
        return False


def differences(row: Any, back: Any, given: dict[str, Any]) -> list[Difference]:
    """`row` was validated from the fields `given`. Classes are left to `expectations`."""
    try:
        if deep_equals(row, back):  # which lets a class leave fields out of its `==`
            return []
    except Exception:
        pass  # it is compared part by part
    walk = Plain(serializers=False)
    fields = walk.copy(row)
    comparison = _Comparison(walk.sources)
    return list(comparison.between(fields, Plain(serializers=False).copy(back), given, ()))


class _Comparison:
    def __init__(self, sources: dict[int, Any]) -> None:
        self._sources = sources

    def between(
        self, value: Any, back: Any, given: Any, path: tuple[Any, ...]
    ) -> Iterator[Difference]:
        """`given` is `MISSING` within a default, and None where it is not known."""
        if isinstance(value, dict) and isinstance(back, dict) and value.keys() == back.keys():
            for name, item in value.items():
                part = self._given_field(value, given, name)
                yield from self.between(item, back[name], part, (*path, name))
        elif type(value) in (list, tuple) and type(back) is type(value) and len(value) == len(back):
            if not isinstance(given, list | tuple) or len(given) != len(value):
                given = [MISSING if given is MISSING else None] * len(value)
            for place, versions in enumerate(zip(value, back, given, strict=True)):
                yield from self.between(*versions, (*path, place))
        elif not is_same_value(value, back):
            yield Difference(path, value, back, given is MISSING and is_storable(value))

    def _given_field(self, fields: dict[Any, Any], given: Any, name: Any) -> Any:
        if given is MISSING:
            return MISSING
        if isinstance(given, dict) and name in given:
            return given[name]
        source = self._sources.get(id(fields))
        if hasattr(source, "model_fields_set"):  # the field may have been given by an alias
            return None if name in source.model_fields_set else MISSING  # type: ignore[union-attr]
        has_defaults = isinstance(given, dict) and not isinstance(source, dict)
        return MISSING if has_defaults else None

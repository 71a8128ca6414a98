"""Where in SQL the rows lie that have given values, as the queries of one collection see them.

An *axis* is the key column, or the column of an expression. Most rows lie on it where their values
say. The rest are *strays*: those that SQL cannot read, and under a schema those that a default may
fill or that it may convert from another kind, as a datetime from text. They are always candidates.
"""

import math
import sqlite3
import sys
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from localsync._query import indexes
from localsync._query.narrowing import Points, Span, is_not_null
from localsync._query.nodes import Node
from localsync._storage import columns
from localsync._storage.columns import NULL, UNSURE, Value, kind_of
from localsync._storage.stretches import (
    BOTTOM,
    TOP,
    OnKey,
    Stretch,
    after,
    before,
    holds,
    lies_in,
    merged,
    outside,
    point,
    within,
)
from localsync._values.codec import MAX_INT, MIN_INT
from localsync._values.keys import key_names, to_column
from localsync._values.order import Kind
from localsync._values.records import RowCodec

MOST_VALUES = 32_000 if sqlite3.sqlite_version_info >= (3, 32) else 990
"""That one statement can bind."""
MOST_POINTS = MOST_VALUES * 2 // 3

_MOST_STRETCHES = 8
_UUID_KEYS = (before(b'{"$ls.uuid":"'), before(b'{"$ls.uuid":#'))


class Places(NamedTuple):
    """Where the rows lie that may pass a test. No row is in two of these."""

    points: list[Value]
    stretches: list[Stretch]
    nulls: list[Stretch]
    strays: list[Stretch]
    has_other_kinds: bool = True
    """Whether the strays include all that a schema may convert."""


class Axis:
    is_key = False

    def __init__(self, sql: str, digest: str, *, converts: bool, sees_nulls: bool) -> None:
        self.sql = sql
        self.digest = digest
        """What stands for it in the names of indexes."""
        self.converts = converts
        self.sees_nulls = sees_nulls
        """Whether a value in SQL is one in Python. A schema hides fields that it does not know."""
        self.kinds: dict[int, Stretch] = {}
        self.values: list[Stretch] = []
        """All the kinds, in order."""
        self.nulls: list[Stretch] = []
        self.strays: list[Stretch] = []
        """Those of every query."""
        self._strays_by_kinds: dict[frozenset[int], list[Stretch]] = {}

    def is_exact(self, value: Any) -> bool:
        """Whether the rows that lie where this value does have just this value."""
        return columns.is_exact(value) or columns.is_exact_blob(value)

    def points(self, value: Any) -> list[Value]:
        """Where a row with this value can lie, unless it is a stray."""
        return columns.points(value)

    def around(self, value: Any) -> Stretch | None:
        """The same, with the rows that are surely lower below it, and the higher above."""
        interval = columns.around(value)
        if interval is None:
            return None
        low, high = interval
        return before(low), before(high) if high == UNSURE else after(high)

    def other_kinds(self, kind: int) -> list[Stretch]:
        if kind not in self.kinds:
            return self.values
        return outside(self.values, *self.kinds[kind])

    def places(self, test: Points | Span) -> Places | None:
        """None if they may lie anywhere."""
        if is_not_null(test):
            return None if self.is_key else self._not_null()
        if isinstance(test, Span):
            kinds = frozenset([kind_of(test.high if test.low is None else test.low)])
        else:
            kinds = frozenset(map(kind_of, test.values))
        if not self._can_find(kinds):
            return None
        strays = self._strays_by_kinds.get(kinds)
        if strays is None:
            strays = self._strays_by_kinds[kinds] = self._strays_of(kinds)
        nulls = self.nulls if Kind.NULL in kinds else []
        if self.converts and len(kinds - {Kind.NULL}) > 1:
            return Places([], [], nulls, strays)  # each kind may be converted to the other
        if isinstance(test, Span):
            [kind] = kinds
            return Places([], self._spanned(test, kind), nulls, strays)
        points, stretches = self._listed(test.values)
        if len(points) > MOST_POINTS or len(stretches) > _MOST_STRETCHES:
            points, stretches = [], self.covering([*map(point, points), *stretches])
        return Places(points, stretches, nulls, strays)

    def covering(self, stretches: list[Stretch]) -> list[Stretch]:
        """One stretch for each kind, in place of too many."""
        by_kind = (within(stretches, *kind) for kind in self.kinds.values())
        return [(min(found)[0], max(found)[1]) for found in by_kind if found]

    def _not_null(self) -> Places:
        return Places([], self.values, [], self.strays, has_other_kinds=False)

    def _can_find(self, kinds: frozenset[int]) -> bool:
        return self.sees_nulls or Kind.NULL not in kinds

    def _strays_of(self, kinds: frozenset[int]) -> list[Stretch]:
        wanted = kinds - {Kind.NULL}
        if not self.converts or not wanted:
            return self.strays
        convertible = self.other_kinds(min(wanted)) if len(wanted) == 1 else self.values
        return merged([*self.strays, *convertible])

    def _listed(self, values: tuple[Any, ...]) -> tuple[list[Value], list[Stretch]]:
        return list({place: None for value in values for place in self.points(value)}), []

    def _spanned(self, span: Span, kind: int) -> list[Stretch]:
        """Only an exact bound can be stepped past: around any other lie rows on both its sides."""
        if kind not in self.kinds:
            return []
        low, high = self.kinds[kind]
        if nearby := self.around(span.low):
            is_strict = span.edges[0] == indexes.after(span.low)
            low = nearby[1] if is_strict and self.is_exact(span.low) else nearby[0]
        if nearby := self.around(span.high):
            is_strict = span.edges[1] != indexes.after(span.high)
            high = nearby[0] if is_strict and self.is_exact(span.high) else nearby[1]
        return within([self.kinds[kind]], low, high)


class KeyAxis(Axis):
    """Numbers and text are stored as they are, so none is misread.

    Any blob other than a UUID is a stray: a string with a lone surrogate, or what a tool wrote.
    """

    is_key = True

    def __init__(self, *, converts: bool) -> None:
        super().__init__("key", "key", converts=converts, sees_nulls=True)
        self.kinds = {
            Kind.NUMBER: (BOTTOM, before("")),
            Kind.STR: (before(""), before(b"")),
            Kind.UUID: _UUID_KEYS,
        }
        self.values = [(BOTTOM, TOP)]
        self.strays = outside([(before(b""), TOP)], *_UUID_KEYS)

    def is_exact(self, value: Any) -> bool:
        if isinstance(value, str):
            return type(to_column(str.__str__(value))) is str
        if isinstance(value, int):
            return MIN_INT <= value <= MAX_INT
        return isinstance(value, UUID)

    def points(self, value: Any) -> list[Value]:
        if self.is_exact(value):
            if isinstance(value, UUID):
                return [to_column(UUID(int=value.int))]
            return [value if isinstance(value, str) else int(value)]
        if kind_of(value) != Kind.NUMBER:
            return []
        nearby = columns.points(value)
        largest = sys.float_info.max
        return nearby + [sign * math.inf for sign in (-1, 1) if sign * largest in nearby]

    def around(self, value: Any) -> Stretch | None:
        points = self.points(value)
        if points:
            return before(min(points)), after(max(points))
        return super().around(value) if isinstance(value, str) else None

    def _can_find(self, kinds: frozenset[int]) -> bool:
        return Kind.BYTES not in kinds  # which a tool may have put among the UUIDs

    def _strays_of(self, kinds: frozenset[int]) -> list[Stretch]:
        if self.converts or not kinds <= {Kind.NULL, Kind.NUMBER, Kind.UUID}:
            return super()._strays_of(kinds)
        return []

    def _listed(self, values: tuple[Any, ...]) -> tuple[list[Value], list[Stretch]]:
        """Text that a tool left invalid is read as a string with surrogates."""
        points, _ = super()._listed(values)
        odd = [value for value in values if isinstance(value, str) and not self.is_exact(value)]
        if not odd:
            return points, []
        stretches = merged(filter(None, map(self.around, odd)))
        if len(stretches) > _MOST_STRETCHES:
            stretches = self.covering(stretches)
        apart = [place for place in points if not any(holds(each, place) for each in stretches)]
        return apart, stretches


_KEY_AXES = {converts: KeyAxis(converts=converts) for converts in (False, True)}

ODD_KEYS = tuple(OnKey(*lies_in("key", stretch)) for stretch in _KEY_AXES[False].strays)


def key_axis(codec: RowCodec) -> Axis | None:
    """None for a key of several fields: that is a blob of JSON, and sorts otherwise."""
    field, schema = codec.key, codec.schema
    if not isinstance(field, str) or (schema is not None and schema.is_encoded_at((field,))):
        return None
    return _KEY_AXES[schema is not None]


def axis_of(codec: RowCodec, node: Node) -> Axis | None:
    """None if SQL cannot read the expression, or if what queries see is not what is stored."""
    path = columns.path_of(node)
    if path is None:
        return None
    steps, function = path
    if steps == (codec.key,) and not function:
        return key_axis(codec)
    in_key = steps[0] in key_names(codec.key)
    if in_key and len(steps) > 1:
        return None
    schema = codec.schema
    sees_nulls = True
    if schema is not None:
        is_hidden = schema.fields is not None and str(steps[0]) not in schema.fields
        if (is_hidden and not in_key) or schema.is_encoded_at(steps):
            return None
        sees_nulls = len(steps) == 1 and not function
    return _field_axis(codec.store, path, schema is not None, sees_nulls, in_key)


@lru_cache(maxsize=256)
def _field_axis(
    store: str, path: columns.Path, converts: bool, sees_nulls: bool, in_key: bool
) -> Axis | None:
    sql = columns.column(path)
    if sql is None:
        return None
    axis = Axis(sql, columns.digest(store, sql), converts=converts, sees_nulls=sees_nulls)
    axis.kinds = {
        Kind.NUMBER: (after(NULL), before("")),
        Kind.STR: (before(""), before(UNSURE)),
        Kind.DATE: (after(UNSURE), before(b"b")),
        Kind.DATETIME: (before(b"b"), before(b"c")),
        Kind.INSTANT: (before(b"c"), before(b"d")),
        Kind.UUID: (before(b"d"), before(b"e")),
    }
    axis.values = merged(axis.kinds.values())
    missing, null, unsure = point(None), point(NULL), point(UNSURE)
    if in_key:  # queries see the key where a tool left the field out
        axis.strays = [missing, null, unsure]
    elif converts:  # a default may fill it with anything
        axis.nulls, axis.strays = [null], [missing, unsure]
    else:
        axis.nulls, axis.strays = [missing, null], [unsure]
    return axis

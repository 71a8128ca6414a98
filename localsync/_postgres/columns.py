"""A column as the catalog describes it, and the SQL for reading, setting and comparing it."""

from dataclasses import dataclass
from functools import cached_property

from psycopg.sql import SQL, Composable, Identifier, Literal

KINDS = {
    "bool": "bool",
    "int2": "integer",
    "int4": "integer",
    "int8": "integer",
    "float4": "float",
    "float8": "float",
    "numeric": "numeric",
    "text": "text",
    "varchar": "text",
    "bpchar": "text",
    "bytea": "bytes",
    "uuid": "uuid",
    "date": "date",
    "time": "time",
    "timetz": "timetz",
    "timestamp": "timestamp",
    "timestamptz": "timestamptz",
    "interval": "interval",
    "json": "json",
    "jsonb": "json",
}
"""The built-in types that have a Python value. Any other is of the kind "other", and is text."""

NUMBERS = ("integer", "float", "numeric")

_OF_ANY_LENGTH = ("numeric", "json", "other")
_AROUND_AN_ELEMENT = {"bool": 4, "integer": 0, "float": 2, "text": 2, "json": 0, "other": 2}
"""The bytes that an array's element takes in a page, besides the server's text of it."""
_AROUND_A_TAGGED_ELEMENT = 24


@dataclass(frozen=True)
class Counter:
    """The sequence that fills a column."""

    schema: str
    name: str
    counts_up: bool
    lowest: int
    highest: int


@dataclass(frozen=True)
class Column:
    """Its type is that of its elements if it is an array, and is never a domain but its base."""

    name: str
    number: int
    type_schema: str
    type_name: str
    type_modifier: int
    """The n of varchar(n) and the like, as the catalog encodes it."""
    stored_type: str
    """The type with that modifier, as the server spells it in SQL."""
    is_array: bool
    is_not_null: bool
    has_default: bool
    is_generated: bool
    is_virtual: bool
    is_always_identity: bool
    has_exact_collation: bool
    sequence: Counter | None

    @cached_property
    def kind(self) -> str:
        if self.type_schema != "pg_catalog":
            return "other"
        return KINDS.get(self.type_name, "other")

    @property
    def can_identify(self) -> bool:
        """Whether it can be a key or a scope: equal values must have equal text in a trigger."""
        if self.is_array or self.is_virtual or not self.has_exact_collation:
            return False
        return self.kind in ("integer", "text", "uuid")

    @property
    def padding(self) -> int:
        """The n of char(n), whose values are padded with spaces but not in the log. Else 0."""
        return max(self.type_modifier - 4, 0) if self.type_name == "bpchar" else 0

    @property
    def in_row(self) -> Composable:
        """Every statement calls its table `t`."""
        return Identifier("t", self.name)

    @property
    def lookup_type(self) -> Composable:
        """The type to look for a key or a scope by. It fits any value, and can use an index."""
        if self.kind == "integer":
            return Identifier("pg_catalog", "int8")
        return Identifier(self.type_schema, self.type_name)

    def selected(self) -> Composable:
        """What to select. The driver knows no array of a domain, or of a type that stays text."""
        if not self.is_array:
            return self.in_row
        element = Identifier("pg_catalog", "text" if self.kind == "other" else self.type_name)
        return SQL("{}::{}[]").format(self.in_row, element)

    def size(self) -> Composable:
        """About how many bytes it takes in a page.

        The stored size tells that only of the types with a fixed length. Others may be compressed,
        and even a few plain bytes can hold a number with a hundred thousand zeros.
        """
        if self.is_array:
            around = _AROUND_AN_ELEMENT.get(self.kind, _AROUND_A_TAGGED_ELEMENT)
            measure = f"octet_length({{0}}::text) + cardinality({{0}})::int8 * {around}"
        elif self.kind in _OF_ANY_LENGTH:
            measure = "octet_length({0}::text)"
        elif self.kind in ("text", "bytes"):
            measure = "octet_length({0})"
        else:
            measure = "pg_column_size({0})"
        return SQL(f"coalesce({measure}, 0)::int8").format(self.in_row)

    def parsed(self, text: Composable) -> Composable:
        """A value to assign. It has no modifier: a cast to varchar(n) cuts what is too long,
        where the assignment refuses it."""
        return self._cast(text, Identifier(self.type_schema, self.type_name))

    def increased(self, difference: Composable) -> Composable:
        number = self.lookup_type
        return SQL("coalesce({}, 0) + {}::{}").format(self.in_row, difference, number)

    def differs_from(self, text: Composable) -> Composable:
        """Whether it holds something else than it would if this value had been stored."""
        if self.kind == "json":
            # json has no equality, and both kinds of null are None.
            jsonb = SQL("jsonb[]" if self.is_array else "jsonb")
            template = (
                "coalesce(to_jsonb({0}::{2}), 'null') <> coalesce(to_jsonb({1}::{2}), 'null')"
            )
            return SQL(template).format(self.in_row, self.parsed(text), jsonb)
        if self.kind == "text":
            return SQL("{} IS DISTINCT FROM {}").format(self.selected(), self.parsed(text))
        rounded = self._cast(text, SQL(self.stored_type))
        if self.kind == "other":  # it may have no equality, or a loose one
            return SQL("{}::text IS DISTINCT FROM {}::text").format(self.in_row, rounded)
        return SQL("{} IS DISTINCT FROM {}").format(self.selected(), rounded)

    def is_any_of(self, values: list[str]) -> Composable:
        return SQL("{} = ANY ({}::{}[])").format(self.in_row, Literal(values), self.lookup_type)

    def _cast(self, text: Composable, element: Composable) -> Composable:
        return SQL("{}::text[]::{}[]" if self.is_array else "{}::{}").format(text, element)

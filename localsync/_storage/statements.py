"""The SELECT statements of a search.

Each reads some *regions*: conditions that an index can seek, and that no row meets two of. They are
joined by UNION ALL, since for an OR SQLite may choose to scan, and could not merge them in order.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from localsync._storage.axes import MOST_VALUES
from localsync._storage.columns import Value
from localsync._storage.quoting import quote
from localsync._storage.stretches import EVERYWHERE, OnKey, Sql, both

TALLY = "_localsync_examine"
"""A function that counts its calls. For a plan, it is the first test that each row meets."""

_TALLYING = f"{TALLY}(typeof(key))"  # it names the row, and hands Python no text to decode
_ROW = "key, CAST(value AS BLOB)"
_MOST_REGIONS = 64


class Step(NamedTuple):
    """How the rows of an ordered statement go by one level of the order."""

    tie: Value | None = None
    """Where on its axis they all lie; or None, if the statement sorts by it."""
    has_read_other_kinds: bool = False


class Statement(NamedTuple):
    text: str
    values: Sequence[Value | None]
    steps: tuple[Step, ...] = ()
    """There are none if its rows come in no order."""


class Statements:
    def __init__(self, store: str, *, tallied: bool) -> None:
        self._from = f"FROM {quote(store)}"
        self._tally = Sql(_TALLYING) if tallied else EVERYWHERE
        self.index: str | None = None
        """The one to seek the regions in. After a tool's ANALYZE, SQLite might rather scan."""
        self.filter = EVERYWHERE
        """What the rows must pass besides lying in a region."""

    def unordered(self, regions: Sequence[Sql]) -> Iterator[Statement]:
        for batch in self.batches(regions):
            yield Statement(*self._union(_ROW, batch, self.filter))

    def ordered(
        self, regions: Sequence[Sql], selected: str, order: str, steps: tuple[Step, ...]
    ) -> Statement:
        """`selected` follows the key and the value. The first of it tells where each row lies."""
        text, values = self._union(f"{_ROW}, {selected}", regions, self.filter)
        return Statement(f"{text} ORDER BY {order}", values, steps)

    def counts(self, regions: Sequence[Sql], most: int) -> Iterator[Sql]:
        """Together they count the rows in the regions, each up to `most`."""
        for batch in self.batches(regions):
            text, values = self._union("1", batch, EVERYWHERE)
            yield Sql(f"SELECT count(*) FROM ({text} LIMIT ?)", [*values, most])

    def count_among_first(self, rows: int, test: Sql, most: int) -> Sql:
        """Counts those that pass a test, up to `most`, of so many rows in key order."""
        first = f"SELECT key, value {self._from} ORDER BY key LIMIT ?"
        where = both(self._tally, test)
        passing = f"SELECT 1 FROM ({first}) WHERE {where.text} LIMIT ?"
        return Sql(f"SELECT count(*) FROM ({passing})", [rows, *where.values, most])

    def value_at(self, regions: Sequence[Sql], column: str, direction: str, offset: int) -> Sql:
        text, values = self._union(column, regions, EVERYWHERE)
        return Sql(f"{text} ORDER BY 1{direction} LIMIT 1 OFFSET ?", [*values, offset])

    def batches(self, regions: Sequence[Sql]) -> list[list[Sql]]:
        """As many at a time as one statement can take."""
        found: list[list[Sql]] = []
        room = 0
        for region in regions:
            size = len(region.values) + len(self.filter.values)
            if not found or size > room or len(found[-1]) == _MOST_REGIONS:
                found.append([])
                room = MOST_VALUES
            found[-1].append(region)
            room -= size
        return found

    def _union(self, selected: str, regions: Sequence[Sql], test: Sql) -> Sql:
        if test.values:
            size = sum(len(region.values) + len(test.values) for region in regions)
            if size > MOST_VALUES:
                test = EVERYWHERE
        anyhow = f"SELECT {selected} {self._from}"
        by_index = anyhow if self.index is None else f"{anyhow} INDEXED BY {quote(self.index)}"
        is_bare = not (self._tally.text or test.text)
        texts = []
        values: list[Value | None] = []
        for region in regions:
            select = anyhow if type(region) is OnKey else by_index
            where = region if is_bare else both(self._tally, both(region, test))
            texts.append(f"{select} WHERE {where.text}" if where.text else select)
            values += where.values
        return Sql(" UNION ALL ".join(texts), values)


def without_tally(text: str) -> str:
    """A statement as it is when no plan is asked for."""
    return text.replace(f"{_TALLYING} AND ", "").replace(f" WHERE {_TALLYING}", "")

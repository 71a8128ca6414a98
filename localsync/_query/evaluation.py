"""A query's running steps and their result, whatever feeds them."""

from typing import TypeAlias

from localsync._query.assembly import Assembly, Scales, Sources
from localsync._query.indexes import ALL
from localsync._query.nodes import Row
from localsync._query.operators import Changes, Item
from localsync._query.pace import free_in_slices
from localsync._query.pipeline import Pipeline
from localsync._query.results import alike
from localsync._values.keys import Key

RowDelta: TypeAlias = dict[Key, tuple[Row | None, Row | None]]
"""Key -> (old, new), where None is "no row"."""


def apply_changes(items: dict[Key, Item], changes: Changes) -> None:
    for key, item in changes.items():
        if item is None:
            items.pop(key, None)
        else:
            items[key] = item


class Evaluation:
    def __init__(self, pipeline: Pipeline, sources: Sources, scales: Scales, *, once: bool) -> None:
        self.items: dict[Key, Item] = {}
        self._gathered: Changes = {}
        assembly = Assembly(sources, scales)
        self._pull = assembly.pull_of(pipeline.flow, once=once)
        self._joins = assembly.joins
        self._holders = assembly.holders

    @property
    def is_behind(self) -> bool:
        """Whether `absorb` left some of its input for later."""
        return any(join.is_behind for join in self._joins)

    def absorb(self, rows: int = ALL) -> None:
        """Take in what the sources have passed on, with each join making about `rows` at most."""
        apply_changes(self.items, self._pull_up_to(rows))

    async def wind_down(self) -> None:
        """The result is final: free what its steps hold."""
        for holder in self._holders:
            await free_in_slices(holder.take_rows())

    def gather(self) -> None:
        """Run the steps on what the sources have passed on, but leave the result until `update`."""
        changes = self._pull_up_to(ALL)
        if self._gathered:
            self._gathered |= changes
        else:
            self._gathered = changes

    def update(self) -> RowDelta | None:
        """Take in what was gathered. None if nothing changed, and empty if only the order did."""
        gathered, self._gathered = self._gathered, {}
        delta: RowDelta = {}
        moved = False
        for key, new in gathered.items():
            old_row, old_rank = self.items.pop(key, (None, None))
            new_row, new_rank = new or (None, None)
            if new is not None:
                self.items[key] = new
            if not alike(old_row, new_row):
                delta[key] = old_row, new_row
            elif old_rank != new_rank:
                moved = True
        return delta if delta or moved else None

    def _pull_up_to(self, rows: int) -> Changes:
        for join in self._joins:
            join.most_pairs = rows
        return self._pull()

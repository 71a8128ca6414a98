"""A query's running steps and their result, whatever feeds them."""

from typing import TypeAlias

from localsync._query.nodes import Row
from localsync._query.operators import Item
from localsync._query.pipeline import OpenSource, Pipeline
from localsync._query.results import alike
from localsync._values.keys import Key

RowDelta: TypeAlias = dict[Key, tuple[Row | None, Row | None]]
"""Key -> (old, new), where None is "no row"."""


class Evaluation:
    def __init__(self, pipeline: Pipeline, open_source: OpenSource, *, once: bool) -> None:
        self.items: dict[Key, Item] = {}
        self._pull = pipeline.assemble(open_source, once=once)

    def absorb(self) -> None:
        """Take in what the sources have passed on."""
        items = self.items
        for key, item in self._pull().items():
            if item is None:
                items.pop(key, None)
            else:
                items[key] = item

    def update(self) -> RowDelta | None:
        """As `absorb`, and tell what changed: None if nothing did, and empty if only the order."""
        delta: RowDelta = {}
        moved = False
        for key, new in self._pull().items():
            old_row, old_rank = self.items.pop(key, (None, None))
            new_row, new_rank = new or (None, None)
            if new is not None:
                self.items[key] = new
            if not alike(old_row, new_row):
                delta[key] = old_row, new_row
            elif old_rank != new_rank:
                moved = True
        return delta if delta or moved else None

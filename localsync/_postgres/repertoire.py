"""Which code a block has for its steps, and how each step calls on it.

The server keeps the plans of a shape's code until the block ends, in about half a megabyte, and
rows with optional fields have as many shapes as they have subsets. So only the commonest shapes get
code of their own. The rest share generic code, of which there is one for each action and store.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from psycopg.sql import SQL, Composable

from localsync._postgres.step_code import code_of, generic_code_of
from localsync._postgres.steps import Action, Shape, Step
from localsync._postgres.stores import Store

_ROOM = 1500
"""For shapes with their own code, in fields. It holds about a hundred narrow ones."""
_BARE_SHAPE = 10
"""The room that a shape takes besides its fields."""


class Repertoire:
    def __init__(self, shapes: Iterable[Shape]) -> None:
        """`shapes` has that of every step."""
        self._codes: list[Composable] = []
        self._own: dict[Shape, int] = {}
        self._generic: dict[tuple[Action, Store], int] = {}
        room = _ROOM
        for shape, _ in Counter(shapes).most_common():
            size = _BARE_SHAPE + len(shape.fields) + len(shape.added)
            if size <= room:
                room -= size
                self._own[shape] = self._add(code_of(shape))
            elif (shape.action, shape.store) not in self._generic:
                code = generic_code_of(shape.action, shape.store)
                self._generic[shape.action, shape.store] = self._add(code)

    def cases(self) -> Composable:
        """The branches of a CASE on the first item of `step`."""
        return SQL("\n").join(
            SQL("WHEN {} THEN\n{}").format(number, code) for number, code in enumerate(self._codes)
        )

    def as_json(self, step: Step) -> list[Any]:
        """The number of its code, and then its values as that code reads them."""
        shape = step.shape
        number = self._own.get(shape)
        if number is not None:
            return [number, *step.values]
        values = iter(step.values)
        key = [next(values) for _ in shape.store.key]
        fields = {name: next(values) for name in shape.fields}
        added = {name: next(values) for name in shape.added}
        return [self._generic[shape.action, shape.store], *key, fields, added]

    def _add(self, code: Composable) -> int:
        self._codes.append(code)
        return len(self._codes) - 1

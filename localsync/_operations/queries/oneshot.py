"""One run of a query on a snapshot. The client reads for it:

1. it fills in `counts`, and calls `begin`;
2. while it `is_behind`, it calls `absorb`;
3. it searches for the `unread` source, gives that each page, and calls `take_page` after each;
4. and goes back to 2, until no source is unread.
"""

from collections.abc import Callable, Mapping
from typing import Any

from localsync._operations.queries.paging import absorb_page, cut_if_long, next_to_look_up
from localsync._operations.queries.weighing import Weighing
from localsync._query.arranging import Flow
from localsync._query.assembly import Pull
from localsync._query.evaluation import Evaluation, apply_changes
from localsync._query.head import Head
from localsync._query.lookups import Lookup
from localsync._query.operators import Item
from localsync._query.pipeline import Pipeline
from localsync._query.plans import Plan, combined
from localsync._query.prefix import Prefix
from localsync._values.keys import Key
from localsync._values.records import Record


class Source:
    def __init__(self, origin: Any, head: Head, lookup: Lookup | None) -> None:
        self.origin = origin
        self.prefix = Prefix(head.need, lookup)
        self.plans: list[Plan] = []
        self._head = head
        self._lookup = lookup
        self._is_taken = False

    @property
    def ready(self) -> bool:
        return self._is_taken if self._lookup is None else self._lookup.is_met

    def take_unread(self) -> Head:
        """All its matches; or with a lookup, those of some of the values that are wanted."""
        self._is_taken = True
        return self._head if self._lookup is None else next_to_look_up(self._lookup, self._head)

    def take(self, page: Mapping[Key, Record]) -> None:
        self.prefix.fill(self._head.matches(self.origin.codec, page))
        cut_if_long(self.prefix)


class OneShot:
    def __init__(self, pipeline: Pipeline, weighing: Weighing) -> None:
        self.counts: dict[Any, int] = {}
        """The origins of which it needs only the number of rows."""
        self._sources: list[Source] = []
        self._weighing = weighing
        self.evaluation: Evaluation | None = None
        """None if it needs no running step, which would cost a small query much of its time."""
        window = _only_window(pipeline.flow)
        self.window = slice(None) if window is None else window
        """What the result is of the `items` in order."""
        if window is None:
            once = len(pipeline.origins) == 1
            self.evaluation = Evaluation(pipeline, self, weighing, once=once)
            self.items: dict[Key, Item] = self.evaluation.items
        else:
            self._pull = self.open(pipeline.origin, pipeline.flow.head, None)
            self.items = {}

    def begin(self) -> None:
        if self.counts:
            self.take_page()

    @property
    def is_behind(self) -> bool:
        return self.evaluation is not None and self.evaluation.is_behind

    def absorb(self, rows: int) -> None:
        assert self.evaluation is not None
        self.evaluation.absorb(rows)

    @property
    def unread(self) -> Source | None:
        return next((source for source in self._sources if not source.ready), None)

    def take_page(self) -> None:
        if self.evaluation is None:
            apply_changes(self.items, self._pull())
        else:
            absorb_page(self.evaluation)

    def plan(self) -> Plan:
        searches = [plan for source in self._sources for plan in source.plans]
        return combined([*searches, self._weighing.plan])

    # What the assembly asks

    def open(self, origin: Any, head: Head, lookup: Lookup | None) -> Pull:
        self._sources.append(Source(origin, head, lookup))
        return self._sources[-1].prefix.pull

    def open_count(self, origin: Any) -> Callable[[], int]:
        self.counts[origin] = 0
        return lambda: self.counts[origin]


def _only_window(flow: Flow) -> slice | None:
    """What the result is of the matches in order, if it needs no running step."""
    if flow.sides:
        return None
    match flow.split[1]:
        case ():
            return slice(None)
        case (("window", start, stop),):
            return slice(start, stop)
    return None

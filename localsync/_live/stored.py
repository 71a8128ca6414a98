"""Reading on-demand collections just as they are stored, where no write to them is pending.

One snapshot is then the moment that the whole query shows, joins and all. So nothing has to be held
in the collections or kept current meanwhile, which costs a small query more than its reading does.
"""

from collections.abc import Callable, Mapping
from functools import partial
from uuid import UUID

from localsync._live.origins import Origin
from localsync._live.paging import Paging, absorb_page, cut_if_long, next_to_look_up
from localsync._live.plans import combined
from localsync._live.weighing import Weighing
from localsync._query.arranging import Flow
from localsync._query.assembly import Pull
from localsync._query.evaluation import Evaluation, apply_changes
from localsync._query.head import Head
from localsync._query.lookups import Lookup
from localsync._query.nodes import Row
from localsync._query.operators import Item
from localsync._query.pace import Pace
from localsync._query.pipeline import Pipeline
from localsync._query.prefix import Prefix
from localsync._query.results import in_order_by_slices
from localsync._query.sources import Plan
from localsync._state.backend import fetch
from localsync._state.collection import CollectionState
from localsync._state.searching import Snapshot
from localsync._values.codec import AWKWARD, MAX_INT, MIN_INT
from localsync._values.keys import Key
from localsync._values.records import Record


async def fetch_row(origin: Origin, key: Key) -> Record | None:
    """One row of a collection that is ready, as it is when this returns."""
    state = origin.state
    written = state.rows.overlay.written
    if _is_searchable(origin) and key not in written:
        async with origin.searchable.snapshot() as snapshot:
            record = await snapshot.row(state, key)
        state.check_open()
        if snapshot.is_current and key not in written:
            return record
    return await fetch(state, origin.backend, key)


def can_read_as_stored(pipeline: Pipeline) -> bool:
    origins: list[Origin] = pipeline.origins
    return all(
        origin.backend is origins[0].backend
        and _is_searchable(origin)
        and not origin.state.rows.overlay.written
        for origin in origins
    )


def _is_searchable(origin: Origin) -> bool:
    state = origin.state
    return state.on_demand and state.status.shown == "ready" and origin.searchable.is_whole(state)


def _only_key(pipeline: Pipeline) -> Key | None:
    """The key, if the query is just an equality on it. Planning that would cost more than the row.

    A schema may convert other keys to this one, so its queries are searched for.
    """
    codec = pipeline.origin.state.codec
    match pipeline.steps:
        case (("where", test),) if test.op == "==" and codec.schema is None:
            field, constant = test.args
            is_key = field.op == "path" and not field.args and field.value == (codec.key,)
            if is_key and constant.op == "value" and _is_plain_key(constant.value):
                return constant.value
    return None


def _is_plain_key(value: object) -> bool:
    if type(value) is int:
        return MIN_INT <= value <= MAX_INT
    return type(value) is UUID or (type(value) is str and not AWKWARD.search(value))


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


class _Source:
    def __init__(self, state: CollectionState, head: Head, lookup: Lookup | None) -> None:
        self.state = state
        self.head = head
        self.prefix = Prefix(head.need, lookup)
        self.plans: list[Plan] = []
        self._lookup = lookup
        self._is_taken = False

    @property
    def ready(self) -> bool:
        return self._is_taken if self._lookup is None else self._lookup.is_met

    def take_unread(self) -> Head:
        """All its matches; or with a lookup, those of some of the values that are wanted."""
        self._is_taken = True
        return self.head if self._lookup is None else next_to_look_up(self._lookup, self.head)

    def take(self, page: Mapping[Key, Record]) -> None:
        self.prefix.fill(self.head.matches(self.state.codec, page))
        cut_if_long(self.prefix)


class StoredQuery:
    """It runs once, from the turn of the loop in which `can_read_as_stored` allowed it."""

    def __init__(self, pipeline: Pipeline, *, explain: bool = False) -> None:
        self._pipeline = pipeline
        self._origins: list[Origin] = pipeline.origins
        self._explain = explain
        self._sources: list[_Source] = []
        self._counts: dict[CollectionState, int] = {}
        self._weighing = Weighing()

    async def rows(self) -> list[Row]:
        """The result, in order."""
        self._check_open()
        key = None if self._explain else _only_key(self._pipeline)
        if key is not None:
            return await self._row_at(key)
        if len(self._origins) > 1:
            await self._weighing.count(self._pipeline.flow)
        window = _only_window(self._pipeline.flow)
        async with self._origins[0].searchable.snapshot() as snapshot:
            items = await (self._evaluate if window is None else self._matches)(snapshot)
        self._check_open()
        rows = await in_order_by_slices(items)
        return rows if window is None else rows[window]

    def plan(self) -> Plan:
        searches = [plan for source in self._sources for plan in source.plans]
        return combined([*searches, self._weighing.plan])

    # What the assembly asks

    def open(self, origin: Origin, head: Head, lookup: Lookup | None) -> Pull:
        self._sources.append(_Source(origin.state, head, lookup))
        return self._sources[-1].prefix.pull

    def open_count(self, origin: Origin) -> Callable[[], int]:
        self._counts[origin.state] = 0
        return lambda: self._counts[origin.state]

    # Reading

    async def _row_at(self, key: Key) -> list[Row]:
        state = self._origins[0].state
        async with self._origins[0].searchable.snapshot() as snapshot:
            record = await snapshot.row(state, key)
        state.check_open()
        return [] if record is None else [state.codec.data(key, record)]

    async def _matches(self, snapshot: Snapshot) -> dict[Key, Item]:
        pull = self.open(self._origins[0], self._pipeline.flow.head, None)
        items: dict[Key, Item] = {}
        await self._read(snapshot, self._sources[0], lambda: apply_changes(items, pull()))
        return items

    async def _evaluate(self, snapshot: Snapshot) -> dict[Key, Item]:
        evaluation = Evaluation(self._pipeline, self, self._weighing, once=len(self._origins) == 1)
        for state in self._counts:
            self._counts[state] = await snapshot.count(state, but=())
        pace = Pace()
        take_page = partial(absorb_page, evaluation)
        if self._counts:
            take_page()
        while True:
            while evaluation.is_behind:
                await pace.pause()
                evaluation.absorb(pace.rows)
            unready = next((source for source in self._sources if not source.ready), None)
            if unready is None:
                await evaluation.wind_down()
                return evaluation.items
            await self._read(snapshot, unready, take_page)

    async def _read(self, snapshot: Snapshot, source: _Source, take: Callable[[], None]) -> None:
        head = source.take_unread()
        selection = snapshot.search(source.state, head, is_last=len(self._origins) == 1)
        if self._explain:
            selection.keep_tally()
        paging = Paging(selection, source.prefix, head.need)
        while not selection.done:
            source.take(await paging.read())
            paging.stop_if_enough()
            take()
        if self._explain:
            source.plans.append(await selection.plan())

    def _check_open(self) -> None:
        for origin in self._origins:
            origin.state.check_open()

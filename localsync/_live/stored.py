"""Reading on-demand collections just as they are stored, where no write to them is pending.

One snapshot is then the moment that the whole query shows, joins and all. So nothing has to be held
in the collections or kept current meanwhile, which costs a small query more than its reading does.
"""

from uuid import UUID

from localsync._live.origins import Origin, weigh
from localsync._operations.queries.oneshot import OneShot, Source
from localsync._operations.queries.paging import Paging
from localsync._operations.queries.weighing import Weighing
from localsync._query.nodes import Row
from localsync._query.pace import Pace
from localsync._query.pipeline import Pipeline
from localsync._query.plans import Plan
from localsync._query.results import in_order_by_slices
from localsync._state.backend import fetch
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


class StoredQuery:
    """It runs once, from the turn of the loop in which `can_read_as_stored` allowed it."""

    _run: OneShot

    def __init__(self, pipeline: Pipeline, *, explain: bool = False) -> None:
        self._pipeline = pipeline
        self._origins: list[Origin] = pipeline.origins
        self._explain = explain

    async def rows(self) -> list[Row]:
        """The result, in order."""
        self._check_open()
        key = None if self._explain else _only_key(self._pipeline)
        if key is not None:
            return await self._row_at(key)
        weighing = Weighing()
        if len(self._origins) > 1:
            await weigh(weighing, self._pipeline.flow)
        run = self._run = OneShot(self._pipeline, weighing)
        async with self._origins[0].searchable.snapshot() as snapshot:
            await self._read_all(snapshot)
        self._check_open()
        return (await in_order_by_slices(run.items))[run.window]

    def plan(self) -> Plan:
        return self._run.plan()

    async def _row_at(self, key: Key) -> list[Row]:
        state = self._origins[0].state
        async with self._origins[0].searchable.snapshot() as snapshot:
            record = await snapshot.row(state, key)
        state.check_open()
        return [] if record is None else [state.codec.data(key, record)]

    async def _read_all(self, snapshot: Snapshot) -> None:
        run = self._run
        for origin in run.counts:
            run.counts[origin] = await snapshot.count(origin.state, but=())
        run.begin()
        pace = Pace()
        while True:
            while run.is_behind:
                await pace.pause()
                run.absorb(pace.rows)
            source = run.unread
            if source is None:
                break
            await self._read(snapshot, source)
        if run.evaluation is not None:
            await run.evaluation.wind_down()

    async def _read(self, snapshot: Snapshot, source: Source) -> None:
        head = source.take_unread()
        selection = snapshot.search(source.origin.state, head, is_last=len(self._origins) == 1)
        if self._explain:
            selection.keep_tally()
        paging = Paging(selection, source.prefix, head.need)
        while not selection.done:
            source.take(paging.note(await selection.read(paging.size)))
            paging.stop_if_enough()
            self._run.take_page()
        if self._explain:
            source.plans.append(await selection.plan())

    def _check_open(self) -> None:
        for origin in self._origins:
            origin.state.check_open()

"""Running a query on the caller's thread, from one snapshot of each database that it reads."""

import sqlite3
from contextlib import ExitStack, closing
from typing import Any

from localsync._blocking.handle import Handle
from localsync._blocking.origins import Origin
from localsync._operations.queries.oneshot import OneShot, Source
from localsync._operations.queries.paging import Paging
from localsync._operations.queries.weighing import Weighing
from localsync._query.head import Head
from localsync._query.indexes import ALL
from localsync._query.nodes import Row
from localsync._query.pipeline import Pipeline
from localsync._query.plans import Plan
from localsync._query.ranks import Rank
from localsync._query.results import hand_out_all, keys_in_order
from localsync._storage.search import Search
from localsync._storage.stores import count
from localsync._values.keys import Key


def copies(pipeline: Pipeline) -> list[Any]:
    """The result, for the user to hold."""
    return hand_out_all(list(_rows(pipeline).values()), typed=pipeline.is_typed)


def keys(pipeline: Pipeline) -> list[Key]:
    return list(_rows(pipeline))


def plan(pipeline: Pipeline) -> Plan:
    return _run(pipeline, explain=True).plan()


def _rows(pipeline: Pipeline) -> dict[Key, Row]:
    run = _run(pipeline, explain=False)
    return {key: run.items[key][0] for key in keys_in_order(run.items)[run.window]}


def _run(pipeline: Pipeline, *, explain: bool) -> OneShot:
    origins: list[Origin] = pipeline.origins
    with ExitStack() as stack:
        handles: dict[Origin, Handle] = {}
        for client in dict.fromkeys(origin.client for origin in origins):
            own = [origin for origin in origins if origin.client is client]
            handle = stack.enter_context(client.reading([origin.declaration for origin in own]))
            handles |= dict.fromkeys(own, handle)

        weighing = Weighing()
        for origin, head, most in weighing.to_count(pipeline.flow):
            handle = handles[origin]
            weighing.note(
                origin, head, most, _search(handle, origin, head).counts(handle.sql, most)
            )
        run = OneShot(pipeline, weighing)
        for origin in run.counts:
            run.counts[origin] = count(handles[origin].sql, origin.codec.store)
        run.begin()
        while True:
            while run.is_behind:
                run.absorb(ALL)
            source = run.unread
            if source is None:
                return run
            _read(handles[source.origin], run, source, explain)


def _read(handle: Handle, run: OneShot, source: Source, explain: bool) -> None:
    head = source.take_unread()
    with closing(_search(handle, source.origin, head)) as search:
        if explain:
            search.keep_tally()
        paging = Paging(_Stoppable(search, handle.sql), source.prefix, head.need)
        while not search.done:
            source.take(paging.note(search.read(handle.sql, paging.size)))
            paging.stop_if_enough()
            run.take_page()
        if explain:
            source.plans.append(search.plan(handle.sql))


def _search(handle: Handle, origin: Origin, head: Head) -> Search:
    return Search(origin.codec, head, handle.catalog[origin.codec.store].indexes)


class _Stoppable:
    def __init__(self, search: Search, sql: sqlite3.Connection) -> None:
        self._search = search
        self._sql = sql

    def frontier(self) -> Rank | None:
        return self._search.frontier()

    def stop(self) -> None:
        self._search.stop(self._sql)

"""Joining a collection's audience."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from localsync._errors import ConnectionClosedError
from localsync._query.table import Delta
from localsync._state.changes import Change
from localsync._state.collection import CollectionState, reading
from localsync._state.describer import Describer
from localsync._state.dispatch import this_thread
from localsync._state.stream import Stream


def subscribe(
    state: CollectionState,
    listener: Callable[[list[Change[Any]]], object],
    *,
    committed: bool,
    initial: bool,
) -> Callable[[], None]:
    describer = Describer(state.codec)

    def hear(delta: Delta | None) -> None:
        try:
            changes = describer.describe(delta)
        except Exception as fault:  # ours, and the listener would miss a change by it
            state.publisher.report_fault(fault)
            return
        if changes:
            listener(changes)

    def unsubscribe() -> None:
        stop_listening()
        state.audience.describers.discard(describer)
        describer.forget()

    stop_listening = _listen(state, hear, committed, initial)
    state.audience.describers.add(describer)
    return unsubscribe


@contextmanager
def stream(state: CollectionState, *, committed: bool, initial: bool) -> Iterator[Stream[Any]]:
    changes: Stream[Any] = Stream(state.codec, state.home)
    unsubscribe = _listen(state, changes.hear, committed, initial)
    forget_end = state.on_end(changes.end)
    try:
        _start_if_idle(state)
        yield changes
    finally:
        unsubscribe()
        forget_end()
        changes.end(None)


def _listen(
    state: CollectionState, hear: Callable[[Delta | None], None], committed: bool, initial: bool
) -> Callable[[], None]:
    state.home.check_process()
    if initial and state.on_demand:
        raise state.why_unreadable()
    listeners = state.audience.committed_listeners if committed else state.audience.listeners
    with reading(state):
        first: list[Delta] = []
        if initial:
            records = state.rows.mask.shown_rows() if committed else state.rows.view.records
            first.append({key: (None, record) for key, record in records.items()})
        unsubscribe = listeners.add(hear, *first)
    this_thread.dispatcher.drain()
    loop = asyncio._get_running_loop()
    if state.status.phase == "idle" and loop is not None:
        loop.call_soon(_start_if_idle, state)
    return unsubscribe


def _start_if_idle(state: CollectionState) -> None:
    if state.status.shown == "idle" and not state.close_calls:
        state.home.check()
        with suppress(ConnectionClosedError), state.publisher:
            state.start()

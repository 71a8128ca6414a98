"""Threads that read the same rows and indexes at once leave them as one reader would."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from sortedcontainers import SortedList

from localsync import F
from localsync._query.expressions import node_of
from localsync._query.indexes import OrderedIndex, before
from localsync._values.records import Record, RowCodec


def test_two_first_counts_leave_an_index_right(monkeypatch):
    """The index is reached directly: a wrong count shows to users only as a slower plan."""
    codec = RowCodec("rows", "id")
    records = dict(codec.encode({"id": n}) for n in range(5000))
    index = OrderedIndex((node_of(F.id, "index"),), codec, records)
    build, both_building = SortedList._build_index, threading.Barrier(2)

    def build_together(entries):
        with suppress(threading.BrokenBarrierError):  # the other thread was kept out
            both_building.wait(0.5)
        build(entries)

    monkeypatch.setattr(SortedList, "_build_index", build_together)
    with ThreadPoolExecutor(2) as threads:
        counts = list(threads.map(index.count, [before(1500)] * 2, [before(4500)] * 2))
    assert counts == [3000, 3000]
    index._entries._check()


def test_two_first_readers_of_a_row_see_the_same_default():
    both_reading, numbers = threading.Barrier(2), itertools.count()

    def next_number():
        both_reading.wait(30)
        return next(numbers)

    @dataclass
    class Row:
        id: int
        number: int = field(default_factory=next_number)

    codec, record = RowCodec("rows", "id", Row), Record(b'{"id":1}')
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(codec.data, [1, 1], [record, record])
    assert first["number"] == second["number"] == codec.data(1, record)["number"]

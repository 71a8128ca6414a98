"""What `MemoryRemote` has besides what every remote has."""

import asyncio
import sys

import pytest

from localsync import InvalidRowError, RemoteBlockedError
from localsync._replication import memory
from localsync.replication import MemoryRemote, Patch, Pull
from tests.gates import answered
from tests.replication.conformance import Mirror, Writer, insert, item, update


def test_the_backend_puts_and_deletes_rows():
    remote = MemoryRemote()
    assert remote.rows == {}
    remote.put("todos", {"id": 1, "text": "milk", "note": "cold"})
    remote.put("todos", {"id": 1, "text": "tea"})
    remote.put("todos", {"id": "1"})
    remote.put("seats", {"row": "F", "number": 2}, key=("row", "number"))
    assert remote.rows == {
        "todos": {1: {"id": 1, "text": "tea"}, "1": {"id": "1"}},
        "seats": {("F", 2): {"row": "F", "number": 2}},
    }
    remote.delete("seats", ("F", 2))
    remote.delete("todos", "1")
    remote.delete("nowhere", 1)
    assert remote.rows == {"todos": {1: {"id": 1, "text": "tea"}}}
    assert remote.rows["seats"] == {}


async def test_no_row_is_shared_with_a_caller():
    remote, tags = MemoryRemote(), ["a"]
    remote.put("items", {"id": 1, "tags": tags})
    patch = Patch(store="items", key=2, kind="put", set={"id": 2, "tags": tags})
    await remote.push([Writer()(patch)])
    tags.append("given")
    remote.rows["items"][1]["tags"].append("read")
    (await Mirror(remote).take_page()).rows["items"][1]["tags"].append("pulled")
    assert remote.rows == {"items": {key: {"id": key, "tags": ["a"]} for key in (1, 2)}}


@pytest.mark.parametrize("row", [{"text": "no key"}, {"id": 1.5}, {"id": 1, "file": object()}])
def test_a_row_that_no_machine_could_store_is_refused(row):
    remote = MemoryRemote()
    with pytest.raises(InvalidRowError, match="todos"):
        remote.put("todos", row)
    assert remote.rows == {}


async def test_a_patch_with_a_value_that_no_machine_could_store_is_invalid():
    [refusal] = await MemoryRemote().push([Writer()(insert(1, note=object()))])
    assert (refusal.code, refusal.key, refusal.fields) == ("invalid", 1, ("note",))


async def test_a_store_has_one_key():
    remote = MemoryRemote()
    remote.put("products", {"id": 1, "sku": "a"}, key="sku")
    with pytest.raises(ValueError, match="has the key 'sku', not 'id'"):
        remote.put("products", {"id": 2, "sku": "b"})
    with pytest.raises(RemoteBlockedError, match="'sku' on the server and 'id' here"):
        await remote.pull(Pull(stores={"products": "id"}))


def test_a_review_must_be_a_function():
    with pytest.raises(TypeError, match="review must be"):
        MemoryRemote(review="strict")


async def test_while_it_is_offline_only_the_backend_reaches_it():
    remote = MemoryRemote()
    mirror, mutation = Mirror(remote), Writer()(insert(2))
    await mirror.catch_up()
    waiting = asyncio.create_task(remote.wait(mirror.request()))
    await mirror.catch_up()

    remote.offline = True
    assert remote.offline
    with pytest.raises(ConnectionError):
        await answered(waiting)
    for call in (remote.push([mutation]), mirror.take_page(), remote.wait(mirror.request())):
        with pytest.raises(ConnectionError, match="offline"):
            await call
    remote.put("items", item(1))
    assert remote.rows == {"items": {1: item(1)}}

    remote.offline = False
    assert await remote.push([mutation]) == [None]
    await mirror.catch_up()
    assert set(mirror.rows) == {("items", 1), ("items", 2)}


async def test_a_wait_with_no_news_ends_by_itself(monkeypatch):
    monkeypatch.setattr(memory, "LONGEST_WAIT", 0)
    mirror = Mirror(MemoryRemote())
    await mirror.catch_up()
    await answered(mirror.remote.wait(mirror.request()))


async def test_many_small_rows_and_removals_come_in_pages_too():
    mirror = Mirror(remote := MemoryRemote())
    for key in range(2500):
        remote.put("items", {"id": key})
    assert [len(page.rows["items"]) for page in await mirror.catch_up()] == [1000, 1000, 500]
    for key in range(2000):
        remote.delete("items", key)
    assert [len(page.removed["items"]) for page in await mirror.catch_up()] == [1000, 1000]
    [load] = await Mirror(remote).catch_up()
    assert (len(load.rows["items"]), load.removed) == (500, {})


async def test_leaving_a_row_as_it_was_is_no_news():
    mirror = Mirror(remote := MemoryRemote())
    remote.put("items", item(1, name="milk"))
    await mirror.catch_up()
    remote.put("items", item(1, name="milk"))
    remote.delete("items", 2)
    await remote.push([Writer()(update(1, name="milk"))])
    [page] = await mirror.catch_up()
    assert (page.rows, page.removed) == ({}, {})


async def test_a_pull_costs_by_its_changes_and_not_by_the_rows_or_other_stores():
    async def lines_run_to_pull_one_change(others):
        mirror = Mirror(remote := MemoryRemote(), ["items"])
        for key in range(others):
            remote.put("items", {"id": key})
        await mirror.catch_up()
        for key in range(others):
            remote.put("sales", {"id": key})
        remote.put("items", item(0))
        request, lines, tracer = mirror.request(), [], sys.gettrace()

        def count(frame, event, argument):
            lines.append(event)
            return count

        sys.settrace(count)
        try:
            page = await remote.pull(request)
        finally:
            sys.settrace(tracer)
        assert page.rows == {"items": [item(0)]}
        return len(lines)

    assert await lines_run_to_pull_one_change(5000) < 2 * await lines_run_to_pull_one_change(5)

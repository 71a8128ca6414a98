"""Two machines that write the same rows, and what their readers see on the way."""

import asyncio
from dataclasses import replace

import pytest

import localsync
from localsync import F
from localsync._replication import memory
from localsync.replication import Page
from tests.gates import answered
from tests.replication.machines import Wire, history, until_row

ROW = {"id": 1, "text": "milk", "done": False, "stock": 5}
MERGE = {"todos": {"stock": "add"}}


def sell(row):
    row["stock"] -= 1


@pytest.fixture
async def pair(fleet, mode):
    """Both are offline, with one row."""
    fleet.server.put("todos", ROW)
    machines = [await fleet.start(name, merge=MERGE, options={"mode": mode}) for name in "ab"]
    for machine in machines:
        machine.go_offline()
    return machines


async def converged(fleet, machines):
    for machine in (*machines, *machines):
        await machine.sync()
    for machine in machines:
        assert await machine.todos.export() == list(fleet.server.rows["todos"].values())
    return fleet.server.rows["todos"].get(1)


async def test_edits_of_different_fields_merge_and_differences_add_up(fleet, pair):
    a, b = pair
    await a.todos.update(1, lambda row: row.update(text="tea", stock=4))
    await b.todos.update(1, lambda row: row.update(done=True, stock=3))
    assert await converged(fleet, pair) == {"id": 1, "text": "tea", "done": True, "stock": 2}
    assert await a.codes() == await b.codes() == []


async def test_of_bare_writes_the_last_to_arrive_wins(fleet, pair):
    a, b = pair
    await b.todos.update(1, {"text": "b", "stock": 9})
    await a.todos.update(1, {"text": "a", "stock": 7})
    assert await converged(fleet, pair) == ROW | {"text": "b", "stock": 9}


async def test_of_checked_writes_the_second_is_rejected(fleet, pair):
    for machine, suffix in zip(pair, "ab", strict=True):
        await machine.todos.update(1, lambda row: row.update(text=row["text"] + suffix))  # noqa: B023
    assert (await converged(fleet, pair))["text"] == "milka"
    assert [await machine.codes() for machine in pair] == [[], ["conflict"]]


async def test_an_update_of_a_row_that_is_gone_is_rejected(fleet, pair):
    a, b = pair
    await a.todos.delete(1)
    await b.todos.update(1, {"done": True})
    assert await converged(fleet, pair) is None
    assert await b.codes() == ["gone"]


async def test_writes_to_a_key_that_is_someone_elses_leave_their_row_alone(fleet, pair):
    a, b = pair
    await a.todos.insert({"id": 2, "text": "a's"})
    await b.todos.insert({"id": 2, "text": "b's"})
    await b.todos.update(2, {"text": "b's, edited"})
    await b.todos.delete(2)
    await converged(fleet, pair)
    assert fleet.server.rows["todos"][2] == {"id": 2, "text": "a's"}
    assert await b.codes() == ["exists", "conflict", "conflict"]


@pytest.mark.parametrize("in_a_transaction", [False, True])
async def test_a_field_that_a_put_lacks_comes_back(fleet, pair, in_a_transaction):
    a, _ = pair

    def put():
        return a.todos.put({"id": 1, "text": "milk"})

    await (a.db.transaction(put) if in_a_transaction else put())
    assert await converged(fleet, pair) == ROW


async def test_merge_is_remembered_and_can_be_changed(fleet):
    async def kinds(**options):
        machine = await fleet.start(**options)
        await machine.todos.update(1, sell)
        await machine.sync()
        await machine.db.close()
        return "add" if machine.wire.sent[-1].patches[0].add else "set"

    fleet.server.put("todos", ROW)
    assert [await kinds(merge=MERGE), await kinds(), await kinds(merge={})] == ["add", "add", "set"]


# Local first


async def test_a_write_is_pushed_and_a_change_pulled_with_no_one_asking(fleet, mode):
    a, b = [await fleet.start(name, options={"mode": mode}) for name in "ab"]
    async with b.todos.where(F.done == False).live() as live:
        await a.todos.put(ROW)
        await until_row(b.todos, 1, ROW)
        assert live.rows == [ROW]


async def test_a_remote_with_no_wait_is_polled(fleet):
    wire = Wire(fleet.server)
    wire.wait = None
    till = await fleet.start(wire=wire, poll=0.01)
    fleet.server.put("todos", ROW)
    await until_row(till.todos, 1, ROW)


async def test_nothing_local_waits_for_a_remote_that_hangs(fleet):
    wire = Wire(fleet.server)
    wire.hold("pull")
    till = await fleet.start(wire=wire, loaded=False)
    write = till.todos.insert(ROW)
    assert await till.replication.unsent_keys(till.todos) == {1}
    await answered(write)
    assert till.todos.where(F.stock == 5).all() == [ROW]
    assert await till.replication.unsent_keys(till.todos) == {1}
    status = till.replication.status
    assert (status.state, status.loaded, status.unsent) == ("connecting", False, 1)
    await answered(till.db.close())


async def test_others_changes_arrive_beneath_writes_that_cannot_be_pushed(fleet, pair):
    a, _ = pair
    await a.sync()
    a.wire.push_error = TimeoutError()
    await a.todos.update(1, sell)
    await a.todos.update(1, {"done": True})
    fleet.server.put("todos", ROW | {"text": "tea", "stock": 9})
    await until_row(a.todos, 1, {"id": 1, "text": "tea", "done": True, "stock": 8})
    await a.until(lambda status: status.state == "offline")
    assert a.replication.status.unsent == 2


# No flicker


async def test_a_write_shows_once_from_its_call_to_its_confirmation(fleet, pair):
    a, _ = pair
    await a.sync()
    seen = history(a.todos, 1, "stock")
    a.wire.hold("pull")
    pulls = len(a.wire.pulls)
    first = a.todos.update(1, sell)
    await a.wire.until(lambda: len(a.wire.pulls) > pulls)
    second = a.todos.update(1, sell)
    await second
    a.wire.release()
    await answered(asyncio.gather(*map(a.replication.confirm, [first, second])))
    assert seen == [4, 3]
    assert await a.replication.unsent_keys(a.todos) == set()


async def test_a_difference_is_not_counted_twice_after_a_lost_reply(fleet, pair):
    a, _ = pair
    seen = history(a.todos, 1, "stock")
    a.wire.loses_replies = True
    await a.sync()
    a.wire.push_error = ConnectionError()
    await a.todos.update(1, sell)
    await a.until(lambda status: status.state == "offline")
    fleet.server.put("notes", {"id": "later"})
    await until_row(a.notes, "later", {"id": "later"})
    assert (seen, a.replication.status.unsent) == ([4], 1)
    await a.sync()
    assert (seen, fleet.server.rows["todos"][1]["stock"]) == ([4], 4)


async def test_with_a_remote_that_does_not_tell_that_it_ends_right_all_the_same(fleet, pair):
    a, _ = pair
    a.wire.loses_replies, a.wire.tells_decided = True, False
    await a.sync()
    a.wire.push_error = ConnectionError()
    await a.todos.update(1, sell)
    await until_row(a.todos, 1, ROW | {"stock": 3})
    assert await converged(fleet, pair) == ROW | {"stock": 4}


async def test_a_deleted_row_does_not_come_back_with_a_pull(fleet, pair):
    a, _ = pair
    await a.sync()
    seen = history(a.todos, 1)
    a.wire.push_error = ConnectionError()
    await a.todos.delete(1)
    fleet.server.put("todos", ROW | {"text": "tea"})
    await answered(a.replication.reload())
    await a.sync()
    assert seen == [None]


async def test_a_server_transaction_appears_whole_however_many_pages_it_takes(fleet, monkeypatch):
    monkeypatch.setattr(memory, "PAGE_CHANGES", 3)
    till = await fleet.start()
    sizes = []
    for collection in (till.todos, till.notes):
        collection.subscribe(lambda _: sizes.append((len(till.todos), len(till.notes))))
    pulls = len(till.wire.pulls)
    for n in range(10):
        fleet.server.put("todos", {"id": n})
        fleet.server.put("notes", {"id": n})
    await till.sync()
    assert len(till.wire.pulls) - pulls >= 7
    assert sizes == [(10, 10), (10, 10)]


async def test_a_reload_publishes_only_the_differences_and_keeps_unsent_writes(fleet):
    class Forgetful(Wire):
        async def wait(self, request):
            await asyncio.Event().wait()

    for n in range(4):
        fleet.server.put("todos", {"id": n})
    till = await fleet.start(wire=Forgetful(fleet.server))
    till.wire.push_error = ConnectionError()
    await till.todos.update(0, {"mine": True})
    await till.todos.insert({"id": 9})
    heard = []
    till.todos.subscribe(lambda changes: heard.append({c.key: c.kind for c in changes}))
    till.wire.server = other = memory.MemoryRemote()
    for row in ({"id": 0}, {"id": 1}, {"id": 2, "v": 1}, {"id": 4}):
        other.put("todos", row)
    await answered(till.replication.reload())
    assert heard == [{2: "update", 3: "delete", 4: "insert"}]
    assert (till.todos[0], till.todos[9]) == ({"id": 0, "mine": True}, {"id": 9})
    assert till.wire.pulls[-1].cursor is None


async def test_a_load_goes_on_from_its_last_page_and_shows_nothing_before(fleet, monkeypatch):
    class Breaking(Wire):
        async def pull(self, request):
            if len(self.pulls) == 3:
                self.pull_error = ConnectionError()
            return await super().pull(request)

    monkeypatch.setattr(memory, "PAGE_CHANGES", 2)
    for n in range(9):
        fleet.server.put("todos", {"id": n})
    first = await fleet.start(wire=Breaking(fleet.server), loaded=False)
    await first.until(lambda status: status.state == "offline")
    assert (len(first.todos), first.replication.status.loaded) == (0, False)
    await first.db.close()

    second = await fleet.start(loaded=False)
    await answered(second.replication.wait_loaded())
    assert (len(second.todos), len(second.wire.pulls)) == (9, 2)
    assert second.wire.pulls[0].cursor == first.wire.pulls[3].cursor


async def test_a_write_is_pushed_in_the_middle_of_a_load(fleet):
    class Endless(Wire):
        async def pull(self, request):
            return replace(await super().pull(request), more=True)

    till = await fleet.start(wire=Endless(fleet.server), loaded=False)
    await till.wire.until(lambda: len(till.wire.pulls) > 2)
    await till.todos.put(ROW)
    await till.wire.until(lambda: till.wire.pushes)
    assert (till.replication.status.state, till.replication.status.loaded) == ("online", False)


async def test_a_page_removes_first_and_a_reset_drops_what_came_before(db):
    pages = iter(
        [
            Page(rows={"todos": [{"id": 1}, {"id": 2}], "notes": [{"id": 1}]}, cursor=1),
            Page(rows={"todos": [{"id": 3}], "notes": [{"id": 2}]}, cursor=2, more=True),
            Page(rows={"todos": [{"id": 2}]}, reset=["todos"], cursor=3, more=True),
            Page(rows={"todos": [{"id": 4}], "other": [{}]}, removed={"todos": [4]}, cursor=4),
        ]
    )

    class Remote:
        async def push(self, mutations):
            raise AssertionError

        async def pull(self, request):
            return next(pages, Page(cursor=4))

    todos, notes = await db.collection("todos"), await db.collection("notes")
    async with db.replicate(Remote(), [todos, notes], poll=1e6) as replication:
        await answered(replication.wait_loaded())
        await answered(replication.sync())
    assert (sorted(todos), sorted(notes)) == ([2, 4], [1, 2])


async def test_a_store_that_is_added_later_is_loaded_with_no_cursor(fleet):
    fleet.server.put("more", {"code": "a"}, key="code")
    till = await fleet.start()
    till.wire.hold("pull")
    async with localsync.connect("app") as db:
        more = await db.collection("more", key="code")
        async with db.replicate(Wire(fleet.server), [more]) as replication:
            await till.until(lambda status: not status.loaded)
            till.wire.release()
            await answered(replication.wait_loaded())
    assert list(more) == ["a"]
    last = till.wire.pulls[-1]
    assert (last.stores, last.cursor) == ({"todos": "id", "notes": "id", "more": "code"}, None)


async def test_a_row_that_is_never_pulled_stays_until_its_last_write_is_decided(fleet):
    class UploadOnly(Wire):
        async def pull(self, request):
            return replace(await super().pull(request), rows={}, removed={})

    till = await fleet.start(wire=UploadOnly(fleet.server))
    till.wire.hold("pull")
    first = till.todos.insert({"id": 1})
    await till.wire.until(lambda: till.wire.pulls[-1].writers)
    till.wire.push_error = ConnectionError()
    await till.todos.update(1, {"done": True})
    till.wire.release()
    await answered(till.replication.confirm(first))
    assert dict(till.todos) == {1: {"id": 1, "done": True}}
    await till.sync()
    assert dict(till.todos) == {}

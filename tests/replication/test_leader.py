"""Failures, the status, who talks to the remote, and the ways in which replication ends."""

import asyncio
import math
import sqlite3
from contextlib import closing

import pytest

import localsync
from localsync._replication import confirming, leader, schedule
from localsync._storage.replicated import settling
from localsync._storage.replicated.summary import Condition
from localsync.replication import Page, Refusal
from tests import seams
from tests.connections.support import resources
from tests.gates import PlainTool, answered
from tests.replication.machines import Wire, until_row, until_status


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(schedule, "LONGEST_DELAY", 0.002)


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setattr(schedule, "FIRST_DELAY", 1e6)
    monkeypatch.setattr(schedule, "LONGEST_DELAY", 1e6)


# Failures


@pytest.mark.parametrize(
    ("error", "state", "text"),
    [
        (localsync.RemoteBlockedError("grant SELECT"), "blocked", "grant SELECT"),
        (ValueError("401"), "offline", "ValueError: 401"),
        (TimeoutError(), "offline", "TimeoutError"),
        (asyncio.CancelledError(), "offline", "CancelledError"),
        (localsync.StorageError("theirs\n\ud800"), "offline", r"StorageError: theirs \ud800"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_no_failure_and_no_number_of_tries_rejects_a_write(
    fleet, quick_retries, error, state, text
):
    till = await fleet.start()
    till.wire.push_error = error
    write, pulls = till.todos.put({"id": 1}), len(till.wire.pulls)
    # A pull would follow only an answer.
    await till.wire.until(lambda: len(till.wire.pushes) > 30 or len(till.wire.pulls) > pulls)
    assert len(till.wire.pushes) > 30
    status = till.replication.status
    assert (status.state, status.error, status.unsent, status.rejected) == (state, text, 1, 0)
    till.wire.push_error = None
    await answered(till.replication.confirm(write))
    assert (till.replication.status.state, till.replication.status.error) == ("online", None)


async def test_a_remote_whose_task_group_fails_is_tried_again(fleet, quick_retries):
    class Grouped(Wire):
        async def push(self, mutations):
            async with asyncio.TaskGroup() as group:
                pushing = group.create_task(super().push(mutations))
            return pushing.result()

    till = await fleet.start(wire=Grouped(fleet.server))
    till.go_offline()
    await till.todos.put({"id": 1})
    await till.until(lambda status: status.state != "online")
    assert till.replication.status.state == "offline"
    await till.sync()


async def test_sync_does_not_wait_for_a_later_write(fleet, quick_retries):
    class Choosy(Wire):
        async def push(self, mutations):
            if any(each.patches[0].key == "later" for each in mutations):
                raise localsync.RemoteBlockedError("no such column")
            return await super().push(mutations)

    till = await fleet.start(wire=Choosy(fleet.server))
    till.go_offline()
    await till.todos.put({"id": 1})
    syncing = asyncio.create_task(till.replication.sync())
    await asyncio.sleep(0)  # it asks before the next write commits
    await till.todos.put({"id": "later"})
    till.wire.push_error = till.wire.pull_error = None
    await answered(syncing)
    assert fleet.server.rows["todos"] == {1: {"id": 1}}


async def test_the_batch_stays_near_the_size_that_a_remote_takes(fleet, quick_retries):
    class Small(Wire):
        refused = 0

        async def push(self, mutations):
            if len(mutations) > 50:
                self.refused += 1
                raise ValueError("too many")
            return await super().push(mutations)

    till = await fleet.start(wire=Small(fleet.server))
    for n in range(2000):
        till.todos.put({"id": n})
    await till.sync()
    assert 0 < till.wire.refused < 12


async def test_a_write_does_not_wake_those_who_wait_for_the_server(fleet, monkeypatch):
    looks = []
    seams.wrap(monkeypatch, confirming._has_settled, lambda real, *a: looks.append(1) or real(*a))
    till = await fleet.start()
    till.wire.hold("push")
    waits = []
    for n in range(50):
        write = till.todos.put({"id": n})
        await write
        waits.append(asyncio.create_task(till.replication.confirm(write)))
    assert len(looks) <= 50
    till.wire.release()
    await answered(asyncio.gather(*waits))


async def test_sync_tries_at_once(fleet, no_retries):
    till = await fleet.start()
    till.go_offline()
    await till.todos.put({"id": 1})
    await till.until(lambda status: status.state == "offline")
    await till.sync()
    assert fleet.server.rows == {"todos": {1: {"id": 1}}}


async def test_sync_waits_while_pushes_fail_though_pulls_work(fleet, quick_retries):
    till = await fleet.start()
    till.wire.push_error = ConnectionError()
    till.todos.put({"id": 1})
    syncing = asyncio.create_task(till.replication.sync())
    fleet.server.put("notes", {"id": 1})
    await until_row(till.notes, 1, {"id": 1})
    await till.wire.until(lambda: len(till.wire.pushes) > 10)
    assert not syncing.done()
    till.wire.push_error = None
    await answered(syncing)
    assert till.replication.status.unsent == 0


async def test_sync_ends_under_a_stream_of_writes(fleet):
    class Busy(Wire):
        async def push(self, mutations):
            await till.todos.put({"id": len(self.pushes)})
            return await super().push(mutations)

    till = await fleet.start(wire=Busy(fleet.server))
    await till.notes.put({"id": 1})
    await till.sync()
    assert fleet.server.rows["notes"] == {1: {"id": 1}}


async def test_writes_before_one_that_blocks_get_through_and_withdrawing_frees_the_rest(
    fleet, quick_retries
):
    class Choosy(Wire):
        async def push(self, mutations):
            if any(patch.key == 5 for each in mutations for patch in each.patches):
                raise localsync.RemoteBlockedError("no such column")
            return await super().push(mutations)

    till = await fleet.start(wire=Choosy(fleet.server))
    writes = [till.todos.put({"id": n}) for n in range(9)]
    await answered(till.replication.confirm(writes[4]))
    await till.until(lambda status: status.state == "blocked")
    await till.replication.withdraw(*await till.replication.unsent(1))
    await answered(till.replication.confirm(writes[8]))
    assert sorted(fleet.server.rows["todos"]) == [0, 1, 2, 3, 4, 6, 7, 8]


async def test_a_long_outbox_is_pushed_whole_before_the_pull_and_short_answers_do(fleet):
    till = await fleet.start()
    till.wire.most_answers = 7
    pulls = len(till.wire.pulls)
    till.wire.hold("pull")
    for n in range(50):
        till.todos.put({"id": n})
    await till.wire.until(lambda: len(till.wire.pulls) > pulls)
    assert sorted(fleet.server.rows["todos"]) == list(range(50))


@pytest.mark.parametrize(
    "answer", [[], [None, None], ["no"], None, [Refusal(code="a", message="b", fields=None)]]
)
async def test_a_malformed_answer_is_a_failure(fleet, answer):
    till = await fleet.start()

    async def push(mutations):
        return answer

    till.wire.push = push
    await till.todos.put({"id": 1})
    await till.until(lambda status: status.state == "offline")
    assert (till.replication.status.unsent, till.db.close_reason) == (1, None)


@pytest.mark.parametrize(
    "page",
    [{}, Page(cursor=object()), Page(cursor=1, rows={"todos": [7]}), Page(cursor=1, rows=[])],
)
async def test_so_is_a_malformed_page(fleet, page):
    async def pull(request):
        return page

    wire = Wire(fleet.server)
    wire.pull = pull
    till = await fleet.start(wire=wire, loaded=False)
    await till.until(lambda status: status.state == "offline")
    assert "Page" in till.replication.status.error
    assert not till.replication.status.loaded


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgresql://ann:hunter2@db/shop",
        "cannot reach https://ann:a@hunter2@example.test/sync",
        "host=db password=hunter2 user=ann",
        "host=db password='a hunter2' user=ann",
        "GET /sync?access_token=hunter2&x=1",
        "Authorization: Bearer hunter2",
        "{'Authorization': 'Basic hunter2'}",
        "Illegal header value b'Bearer hunter2'",
        "Illegal header value b'Basic hunter2\\n'",
        "[('Authorization', 'Token hunter2')]",
        "[(b'x-api-key', b'hunter2')]",
        "Authorization: ApiKey hunter2",
        "Cookie: a=1; b=hunter2",
        "401 for url 'https://example.test/sync?sig=hunter2'",
        "sslkey passphrase=hunter2",
        "cannot reach postgresql://ann:a hunter2@db/shop",
    ],
)
async def test_the_error_holds_no_secret(fleet, caplog, text):
    till = await fleet.start()
    till.go_offline()
    await till.todos.put({"id": 1})
    [mutation] = await till.replication.unsent()
    till.wire.push_error = localsync.RemoteBlockedError(f"{mutation.writer} {text}")
    await till.until(lambda status: status.state == "blocked")
    shown = till.replication.status.error + caplog.text
    assert "***" in shown
    assert "hunter2" not in shown
    assert mutation.writer not in shown


def test_the_backoff_grows_is_jittered_and_is_never_past_thirty_seconds():
    delays = [[schedule.backoff(failures) for _ in range(50)] for failures in (1, 5, 10, 10**6)]
    assert max(delays[0]) < min(delays[1]) < min(delays[2])
    assert all(len(set(each)) > 40 and max(each) <= 30 for each in delays)


def test_pushes_and_pulls_take_turns_and_back_off_apart():
    plan, offline = schedule.Schedule(math.inf, Condition("connecting")), Condition("offline", "x")
    assert plan.next_step(0, has_unsent=True) == "push"
    plan.pushed()
    assert plan.next_step(0, has_unsent=True) == "pull"
    plan.pulled(0, more=False)
    assert plan.next_step(0, has_unsent=False) == math.inf
    plan.push_failed(0, offline, 10)
    assert 0 < plan.next_step(0, has_unsent=True) <= 30
    plan.news_may_wait()
    assert plan.next_step(0, has_unsent=True) == "pull"
    plan.pulled(0, more=False)
    assert (plan.condition, plan.batch) == (offline, 1)


async def test_a_disk_that_fails_the_pull_loses_nothing(fleet, quick_retries):
    till = await fleet.start()
    with closing(PlainTool(till.db.path)) as tool:
        tool.abort_writes("notes", events=["insert"])
        fleet.server.put("notes", {"id": 1})
        write = till.todos.put({"id": 1})
        await till.until(lambda status: "aborted by a trigger" in (status.error or ""))
        assert till.replication.status.unsent == 1
        tool.sql.execute("DROP TRIGGER abort_insert_notes")
    await answered(till.replication.confirm(write))
    assert (len(till.todos), len(till.notes)) == (1, 1)


async def test_a_fault_of_ours_closes_the_connection_and_loses_nothing(fleet, monkeypatch, caplog):
    def fail(real, *args):
        real(*args)
        raise ZeroDivisionError

    till = await fleet.start()
    with monkeypatch.context() as patch:
        seams.wrap(patch, settling.settle, fail)
        with pytest.raises(localsync.ConnectionClosedError) as caught:
            await answered(till.replication.confirm(till.todos.put({"id": 1})))
        assert await answered(till.db.wait_closed()) == "error"
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    again = await fleet.start()
    assert (dict(again.todos), again.replication.status.unsent) == ({1: {"id": 1}}, 0)


# The status


async def test_the_status_tells_each_step_once(fleet):
    wire = Wire(fleet.server)
    wire.hold("pull")
    till = await fleet.start(wire=wire, loaded=False)
    assert till.replication.status.synced_at is None
    heard = []
    till.replication.on_status(heard.append)
    wire.release()
    await answered(till.replication.wait_loaded())
    assert till.replication.status.synced_at.utcoffset() is not None
    await answered(till.replication.confirm(till.todos.put({"id": 1})))
    await till.replication.close()
    steps = [(status.state, status.loaded, status.unsent) for status in heard]
    assert steps[:3] == [("online", True, 0), ("online", True, 1), ("online", True, 0)]
    assert steps[-1] == ("stopped", True, 0)
    assert all(a != b for a, b in zip(heard, heard[1:], strict=False))  # noqa: RUF007


async def test_a_reload_leaves_the_state_alone(fleet):
    till = await fleet.start()
    states = set()
    till.replication.on_status(lambda status: states.add(status.state))
    till.wire.hold("push")
    await till.todos.put({"id": 1})
    await till.wire.until(lambda: till.wire.pushes)
    reloading = asyncio.create_task(till.replication.reload())
    await asyncio.sleep(0)
    await till.todos.put({"id": 2})
    till.wire.release()
    await answered(reloading)
    assert states == {"online"}


async def test_a_later_run_is_loaded_with_no_network_and_shows_no_old_state(fleet):
    await (await fleet.start()).db.close()
    wire = Wire(fleet.server)
    wire.hold("pull")
    till = await fleet.start(wire=wire, loaded=False)
    await answered(till.replication.wait_loaded())
    assert till.replication.status.state == "connecting"


async def test_the_first_identity_stays(fleet):
    for identity in (None, "ann", "ann", None):
        await (await fleet.start(identity=identity)).db.close()
    wire = Wire(fleet.server)
    with pytest.raises(ValueError, match="another identity"):
        await fleet.start(identity="bob", wire=wire)
    assert wire.pulls == []


BAD_ARGUMENTS = [
    (TypeError, "push and pull", {"remote": "postgresql:///shop"}),
    (TypeError, "expected a collection", {"collections": ["todos"]}),
    (ValueError, "not one of this", {"collections": [localsync.memory_collection("m")]}),
    (TypeError, "must be like", {"merge": {"todos": "add"}}),
    (ValueError, '"add" or "last"', {"merge": {"todos": {"n": "sum"}}}),
    (ValueError, "key field", {"merge": {"todos": {"id": "add"}}}),
    (ValueError, "not among", {"merge": {"todo": {"n": "add"}}}),
    (TypeError, "identity", {"identity": 7}),
    (ValueError, "poll", {"poll": 0}),
    (TypeError, "poll", {"poll": "5"}),
]


@pytest.mark.parametrize(("error", "text", "arguments"), BAD_ARGUMENTS)
async def test_a_bad_argument_is_refused_at_the_call(fleet, db, error, text, arguments):
    good = {"remote": fleet.server, "collections": [db.collection("todos")]}
    with pytest.raises(error, match=text):
        db.replicate(**good | arguments)


# One process talks


async def test_one_talks_and_every_method_works_alike_in_the_others(fleet):
    first, second = await fleet.start(), await fleet.start()
    fleet.refuses = lambda mutation: mutation.patches[0].key == "bad"
    await answered(second.replication.confirm(second.todos.put({"id": 1})))
    with pytest.raises(localsync.RejectedError):
        await answered(second.replication.confirm(second.todos.put({"id": "bad"})))
    await answered(second.replication.reload())
    first.wire.pull_error = localsync.RemoteBlockedError("no")
    fleet.server.put("notes", {"id": 1})
    await second.until(lambda status: status.state == "blocked")
    await first.db.refresh()
    assert first.replication.status == second.replication.status
    assert second.wire.pushes == second.wire.pulls == []


@pytest.mark.parametrize("closed", ["replication", "db"])
async def test_another_takes_over(fleet, closed):
    first, second = await fleet.start(), await fleet.start()
    first.wire.hold("push")
    write = second.todos.put({"id": 1})
    await first.wire.until(lambda: first.wire.pushes)
    await answered(getattr(first, closed).close())
    await answered(second.replication.confirm(write))
    assert (first.replication.status.state, second.replication.status.state) == (
        "stopped",
        "online",
    )


@pytest.mark.parametrize("again", [{}, {"reset": ["todos"], "rows": {"todos": [{"id": 1}]}}])
async def test_an_idle_leader_does_not_commit_for_each_pull(fleet, monkeypatch, again):
    class Ticking(Wire):
        wait = None

        async def pull(self, request):
            await super().pull(request)
            return Page(cursor=len(self.pulls), **again)

    async def commits_in_twenty_pulls():
        version, pulls = sql.execute("PRAGMA data_version").fetchall(), len(till.wire.pulls)
        await till.wire.until(lambda: len(till.wire.pulls) > pulls + 20)
        return version != sql.execute("PRAGMA data_version").fetchall()

    till = await fleet.start(wire=Ticking(fleet.server), poll=0.001)
    with closing(sqlite3.connect(till.db.path)) as sql:
        assert not await commits_in_twenty_pulls()
        assert till.wire.pulls[-1].cursor == len(till.wire.pulls) - 1
        monkeypatch.setattr(leader, "IDLE_COMMIT_SECONDS", 0)
        assert await commits_in_twenty_pulls()


# The end


@pytest.mark.parametrize("reason", ["explicit", "delete", "replication"])
async def test_the_waits_raise_on_closure(fleet, reason):
    fleet.server.offline = True
    till = await fleet.start(loaded=False)
    replication, write = till.replication, till.todos.put({"id": 1})
    calls = [replication.sync, replication.wait_loaded, replication.reload]
    calls.append(lambda: replication.confirm(write))
    waits = [asyncio.create_task(call()) for call in calls]
    await write
    await till.until(lambda status: status.state == "offline")
    if reason == "delete":
        await answered(localsync.delete_database("app"))
    else:
        await answered((till.db if reason == "explicit" else replication).close())
    for wait in [*waits, *(call() for call in calls)]:
        with pytest.raises(localsync.ConnectionClosedError) as caught:
            await answered(wait)
        assert caught.value.reason == reason.replace("replication", "explicit")
    await answered(replication.close())


async def test_closing_the_connection_leaves_no_task_thread_or_descriptor(fleet, folder):
    await (await fleet.start()).db.close()
    before, tasks = resources(folder), asyncio.all_tasks()
    till = await fleet.start()
    await till.db.close()
    await asyncio.sleep(0)
    assert (resources(folder), asyncio.all_tasks()) == (before, tasks)


@pytest.mark.parametrize("turns", range(0, 40, 3))
async def test_cancelling_the_start_at_any_point_leaves_no_leader(fleet, db, turns):
    todos, wire = await db.collection("todos"), Wire(fleet.server)
    starting = asyncio.ensure_future(db.replicate(wire, [todos]))
    for _ in range(turns):
        await asyncio.sleep(0 if turns < 10 else 0.0001)
    starting.cancel()
    [started] = await asyncio.gather(starting, return_exceptions=True)
    if not isinstance(started, asyncio.CancelledError):
        await started.close()
    calls = len(wire.pulls)
    async with db.replicate(fleet.server, [todos]) as replication:
        await until_status(replication, lambda status: status.state == "online")
        await answered(replication.sync())
    assert len(wire.pulls) == calls

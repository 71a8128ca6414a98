"""Results reach a loop through one pipe, or through the loop's own way where there can be none."""

import asyncio
import contextvars
import gc
import os
import threading
import weakref

import pytest

import localsync
from localsync._backends.sqlite import mailbox
from tests.gates import answered


class LoopWithNoReaders(asyncio.SelectorEventLoop):
    def add_reader(self, *_):
        raise NotImplementedError


@pytest.fixture(params=[asyncio.new_event_loop, LoopWithNoReaders], ids=["pipe", "no pipe"])
def loop(request):
    made = request.param()
    yield made
    made.close()


def post_from_a_thread(box, calls):
    thread = threading.Thread(target=lambda: [box.post(*call) for call in calls])
    thread.start()
    thread.join()


def test_more_calls_than_a_pipe_holds_come_in_order(loop):
    box, heard, last = mailbox.join(loop), [], loop.create_future()
    post_from_a_thread(box, [*((heard.append, n) for n in range(70_000)), (last.set_result, None)])
    loop.run_until_complete(answered(last))
    box.leave()
    assert heard == list(range(70_000))


def test_ctrl_c_in_one_call_strands_no_other(loop):
    def interrupted():
        raise KeyboardInterrupt

    box, last = mailbox.join(loop), loop.create_future()
    post_from_a_thread(box, [(interrupted,), (last.set_result, "heard")])
    with pytest.raises(KeyboardInterrupt):
        loop.run_forever()
    assert loop.run_until_complete(answered(last)) == "heard"
    box.leave()


def test_a_call_that_waits_as_the_last_user_leaves_is_still_made(loop):
    before = sorted(os.listdir("/dev/fd"))
    box, last = mailbox.join(loop), loop.create_future()
    post_from_a_thread(box, [(last.set_result, "heard")])
    box.leave()
    assert loop.run_until_complete(answered(last)) == "heard"
    assert sorted(os.listdir("/dev/fd")) == before


def test_a_loop_that_has_closed_does_not_end_the_thread_that_posts(loop):
    box, heard = mailbox.join(loop), []
    loop.close()
    box.post(heard.append, 1)
    assert heard == []
    box._close_pipe()  # no one leaves it after that, and other tests count descriptors


async def test_closing_one_connection_leaves_another_its_results():
    first, second = await localsync.connect("first"), await localsync.connect("second")
    await first.close()
    assert await answered(second.collection("todos").put({"id": 1})) == {"id": 1}
    await second.close()


async def test_it_does_not_keep_the_context_of_whoever_came_first():
    class Request:
        pass

    async def handle():
        current.set(request := Request())
        return mailbox.join(asyncio.get_running_loop()), weakref.ref(request)

    current = contextvars.ContextVar("current")
    box, request = await asyncio.create_task(handle())
    await asyncio.sleep(0)
    gc.collect()
    is_kept = request() is not None
    box.leave()
    assert not is_kept

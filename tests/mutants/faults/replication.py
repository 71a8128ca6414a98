"""Faults in queueing writes, sending them, and applying what the server says."""

from dataclasses import replace

import msgspec

from localsync._replication import leader, member
from localsync._replication.line import Failure, Line
from localsync._replication.schedule import Schedule
from localsync._storage import commit
from localsync._storage.replicated import incoming, parts, rejections, settling
from localsync._storage.replicated.outbox import Author
from localsync._storage.upkeep import Upkeep
from localsync._values import patching, sparing
from localsync.replication import Refusal
from tests.mutants.planting import fault

OUTBOX = "tests/replication/test_outbox.py"
MERGING = "tests/replication/test_merging.py"
REJECTIONS = "tests/replication/test_rejections.py"
LEADER = "tests/replication/test_leader.py"


@fault(
    "a connection that has not heard of replication does not queue its writes",
    f"{OUTBOX}::test_so_does_one_that_has_not_heard_that_the_store_is_replicated",
    around=commit.is_stale,
)
def overlook_replication(real, news, name, store):
    return real(msgspec.structs.replace(news, summary=None), name, store)


@fault(
    "a restored file goes on under the same writer",
    f"{OUTBOX}::test_and_one_that_a_tool_restores_under_the_running_program",
    around=Upkeep._author_now,
)
def keep_the_writer(real, upkeep, sql):
    author = real(upkeep, sql)
    return author and Author(author.origin, author.version, "always the same")


@fault(
    "a mutation that is sent again has a new number",
    f"{MERGING}::test_a_difference_is_not_counted_twice_after_a_lost_reply",
    around=Line.push,
)
async def number_afresh(real, line, mutations):
    line.pushes = getattr(line, "pushes", 0) + 1
    return await real(line, [replace(m, number=m.number + 100 * line.pushes) for m in mutations])


@fault(
    "a write that read its row is sent unchecked",
    f"{MERGING}::test_of_checked_writes_the_second_is_rejected",
    around=patching._Row.add_check,
)
def check_nothing(real, row):
    pass


@fault(
    "a typed update sends the defaults that it filled in",
    "tests/replication/test_patches.py"
    "::test_a_typed_update_does_not_send_the_defaults_that_it_fills_in",
    around=sparing.spared,
)
def spare_nothing(real, codec, key, old, new, names, changed):
    return new


@fault(
    "a rejected write is dropped, and not kept",
    f"{REJECTIONS}::test_all_its_effect_leaves_and_later_writes_go_on",
    around=rejections.keep,
)
def keep_nothing(real, sql, number, refusal):
    pass


@fault(
    "an error's text rejects a write",
    f"{LEADER}::test_no_failure_and_no_number_of_tries_rejects_a_write",
    around=Line.push,
)
async def give_up(real, line, mutations):
    try:
        return await real(line, mutations)
    except Failure as failure:
        if "401" not in failure.condition.error:
            raise
        return [Refusal(code="invalid", message="401")]


@fault(
    "pulls wait for a push that fails",
    f"{LEADER}::test_pushes_and_pulls_take_turns_and_back_off_apart",
    around=Schedule.next_step,
)
def push_first(real, schedule, now, *, has_unsent):
    step = real(schedule, now, has_unsent=has_unsent)
    return now + 0.01 if step == "pull" and has_unsent else step


@fault(
    "a write that the server has decided is laid on top again",
    f"{MERGING}::test_a_difference_is_not_counted_twice_after_a_lost_reply",
    around=settling.covered_by,
)
def ignore_decided(real, sql, answered, decided):
    return answered


@fault(
    "each page of a pull is applied as it comes",
    f"{MERGING}::test_a_server_transaction_appears_whole_however_many_pages_it_takes",
    around=leader.Leader._set_aside,
)
async def apply_at_once(real, self, request, page):
    await self._finish(request, page)


@fault(
    "a reset is forgotten by the next page",
    f"{MERGING}::test_a_page_removes_first_and_a_reset_drops_what_came_before",
    around=incoming.add_page,
)
def remember_no_reset(real, sql, start, page):
    return real(sql, start, page) & set(page.reset)


@fault(
    "every process leads",
    f"{LEADER}::test_one_talks_and_every_method_works_alike_in_the_others",
    around=member.Member._try_lock,
)
def take_no_lock(real, self):
    return True


@fault(
    "a plain tool can write to a replicated store",
    f"{OUTBOX}::test_a_plain_tool_can_read_but_not_write",
)
def refuse_no_one(patch):
    patch.setattr(parts, "OUTBOX_AWARE", "random")

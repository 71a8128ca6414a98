"""Deciding mutations, each exactly once.

A mutation's effects, or its refusal, commit together with its writer's mark, and nothing is done
for one that the mark has passed. So any part of a push is safe to repeat, or to run twice at once.
The answers are read from what was committed, whoever committed it.

A push takes several exchanges, and only the last waits for the disk. So each begins by seeing that
the mutation before its own is still decided: a pooler can hide a crash between two.

When a mutation fails, the server rolls it back and stops. If that refuses it, its refusal is sent
in its place, with those that follow.
"""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import psycopg

from localsync._postgres.access import WAITING, Access, set_locally
from localsync._postgres.batch import Planned, Stop, run_batch
from localsync._postgres.catalog import read_state
from localsync._postgres.effort import LARGE, in_a_thread_if_large, weigh
from localsync._postgres.failures import ROLLED_BACK
from localsync._postgres.plan import permit_all, plan
from localsync._postgres.pool import Connection, Pool, fetch
from localsync._postgres.refusals import Refused, read_refusal
from localsync._postgres.statements import statement
from localsync._postgres.stores import Stores, read_stores
from localsync._postgres.verdicts import Verdict, judge
from localsync._postgres.writers import writer_id
from localsync._replication.refusals import WITHDRAWN
from localsync._replication.remote import Review, verdict_of
from localsync._values.mutations import Mutation, Refusal

_MARKS = statement("push/marks")
_ANSWERS = statement("push/answers")
_BEGIN = statement("push/begin").format(settings=set_locally(WAITING))

_RACES = 2
"""How often a refusal that may be a race is tried again."""
_SMALLEST_BATCH = 4
_FIRST_BATCH = 128
_PLANNED_AT_A_TIME = 8


class Push:
    def __init__(self, pool: Pool, access: Access, mutations: Sequence[Mutation]) -> None:
        self._pool = pool
        self._access = access
        self._mutations = mutations
        distinct = {mutation.id: mutation for mutation in mutations}.values()
        self._before = {later.id: earlier for earlier, later in pairwise(distinct)}
        self._wind_up_at = time.monotonic() + pool.timeout / 2
        """From then on it answers what it has, so that a long push makes progress."""
        self._has_an_answer = False
        self._tries: Counter[str] = Counter()

    async def run(self) -> list[Refusal | None]:
        """A failure after the first mutation ends the answers there. The next push meets it."""
        try:
            await self._decide_all()
        except Exception:
            if not self._has_an_answer:
                raise
        answers = await self._pool.run(self._read_answers)
        if not answers:
            raise ConnectionError("PostgreSQL lost what it had just decided")
        return answers

    async def _decide_all(self) -> None:
        stores, undecided = await self._pool.run(self._survey)
        self._has_an_answer = not undecided or undecided[0] is not self._mutations[0]
        if self._access.review is None:
            await self._decide_together(stores, undecided)
            return
        for mutation in undecided:
            if self._is_late():
                return
            await self._apply([await self._reviewed(stores, mutation, self._access.review)])

    async def _survey(self, connection: Connection) -> tuple[Stores, list[Mutation]]:
        named = {patch.store for mutation in self._mutations for patch in mutation.patches}
        state = await read_state(connection, None if self._access.review else named)
        stores = await read_stores(connection, state.entries, self._access)
        writers = list({writer_id(mutation.writer) for mutation in self._mutations})
        marks = dict(await fetch(connection, _MARKS, writers))
        return stores, [each for each in self._mutations if not _is_decided(each, marks)]

    async def _decide_together(self, stores: Stores, mutations: Sequence[Mutation]) -> None:
        """The later ones are planned while the server works on the first."""
        batch: list[Planned] = []
        planning = asyncio.create_task(_plan_into(batch, stores, mutations))
        try:
            while (batch or not planning.done()) and not self._is_late():
                await asyncio.sleep(0)
                if not batch:  # a large one is being planned on a thread
                    await asyncio.wait([planning], timeout=0.001)
                await self._apply(batch)
        finally:
            planning.cancel()
            [failure] = await asyncio.gather(planning, return_exceptions=True)
        if isinstance(failure, Exception):
            raise failure

    async def _reviewed(self, stores: Stores, mutation: Mutation, review: Review) -> Planned:
        """No connection is held meanwhile, as the review may need one of its own."""
        if not mutation.patches:
            return Planned(mutation, refusal=WITHDRAWN)
        weight = weigh(mutation.patches)
        try:
            puts = await in_a_thread_if_large(weight, permit_all, stores, mutation.patches)
            verdict = await _ask(review, mutation, self._pool.timeout)
            if isinstance(verdict, Refusal):
                return Planned(mutation, refusal=verdict, weight=weight)
            if verdict is not mutation:
                weight += weigh(verdict.patches)
            steps = await in_a_thread_if_large(weight, plan, stores, verdict.patches, puts)
            return Planned(mutation, steps, weight=weight)
        except Refused as refused:
            return Planned(mutation, refusal=refused.refusal, weight=weight)

    async def _apply(self, batch: list[Planned]) -> None:
        """It sends twice as many as last went through, or many refusals would be quadratic."""
        size = len(batch)
        while batch and not self._is_late():
            stop = await self._pool.run(partial(self._send, batch, size), takes_locks=True)
            size = max(2 * stop.decided, _SMALLEST_BATCH)

    async def _send(self, batch: list[Planned], size: int, connection: Connection) -> Stop:
        """It takes what is decided out of the batch, and puts in the refusal that comes next."""
        seconds = max(self._wind_up_at - time.monotonic(), 0.0)
        previous = self._before.get(batch[0].mutation.id)
        stop = await run_batch(self._access, batch[:size], previous, seconds, connection)
        del batch[: stop.decided]
        self._has_an_answer |= stop.decided > 0
        verdict = None if stop.step is None else judge(stop, stop.step, batch[0].steps)
        if verdict is not None:
            batch[0] = self._after(verdict, batch[0])
        elif stop.error is not None:
            await self._pause_or_raise(stop.error)
        return stop

    def _after(self, verdict: Verdict, failed: Planned) -> Planned:
        self._tries[failed.mutation.id] += 1
        if verdict.may_be_a_race and self._tries[failed.mutation.id] <= _RACES:
            return failed
        return Planned(failed.mutation, refusal=verdict.refusal, weight=failed.weight)

    async def _pause_or_raise(self, error: psycopg.Error) -> None:
        is_a_collision = (error.sqlstate or "").startswith(ROLLED_BACK)
        if not is_a_collision or time.monotonic() > self._wind_up_at:
            raise error
        await asyncio.sleep(random.uniform(0, 0.02))

    async def _read_answers(self, connection: Connection) -> list[Refusal | None]:
        writers = [writer_id(mutation.writer) for mutation in self._mutations]
        numbers = [mutation.number for mutation in self._mutations]
        await connection.execute(_BEGIN)
        rows = await fetch(connection, _ANSWERS, writers, numbers)
        await connection.execute("COMMIT")
        answers = []
        for is_decided, refusal in rows:
            if not is_decided:
                break
            answers.append(None if refusal is None else read_refusal(refusal))
        return answers

    def _is_late(self) -> bool:
        return self._has_an_answer and time.monotonic() > self._wind_up_at


def _is_decided(mutation: Mutation, marks: dict[str, int]) -> bool:
    mark = marks.get(writer_id(mutation.writer))
    return mark is not None and mutation.number <= mark


def _planned(stores: Stores, mutation: Mutation, weight: int) -> Planned:
    if not mutation.patches:
        return Planned(mutation, refusal=WITHDRAWN)
    try:
        puts = permit_all(stores, mutation.patches)
        return Planned(mutation, plan(stores, mutation.patches, puts), weight=weight)
    except Refused as refused:
        return Planned(mutation, refusal=refused.refusal, weight=weight)


async def _plan_into(batch: list[Planned], stores: Stores, mutations: Sequence[Mutation]) -> None:
    """It ends at a mutation that is blocked, by raising."""
    since_a_pause = 0
    for count, mutation in enumerate(mutations):
        if since_a_pause > LARGE or (count >= _FIRST_BATCH and count % _PLANNED_AT_A_TIME == 0):
            await asyncio.sleep(0)
            since_a_pause = 0
        weight = weigh(mutation.patches)
        batch.append(await in_a_thread_if_large(weight, _planned, stores, mutation, weight))
        since_a_pause += weight


async def _ask(review: Review, mutation: Mutation, timeout: float) -> Mutation | Refusal:
    try:
        async with asyncio.timeout(timeout) as deadline:
            return await verdict_of(review, mutation)
    except TimeoutError:
        if deadline.expired():
            raise TimeoutError(f"review did not return within {timeout:g} seconds") from None
        raise

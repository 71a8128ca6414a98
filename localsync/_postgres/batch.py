"""Sending planned mutations to the server as one loop, and hearing where it stopped.

A round trip for each statement is several times slower. A stored procedure would be too, as it
could not know the columns, and so would plan each statement anew. So the loop is a DO block, with
static SQL for just the shapes in hand. That takes no parameters: its values are one JSON constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import psycopg
from psycopg.errors import Diagnostic
from psycopg.sql import Composed

from localsync._postgres.access import WRITING, Access, set_locally
from localsync._postgres.effort import in_a_thread_if_large
from localsync._postgres.pool import Connection
from localsync._postgres.refusals import write_refusal
from localsync._postgres.repertoire import Repertoire
from localsync._postgres.statements import as_block, quoted, statement
from localsync._postgres.steps import Step
from localsync._postgres.writers import writer_id
from localsync._values.mutations import Mutation, Refusal

_LOOP = statement("push/loop")
_PROGRESS = "LS000"


@dataclass(frozen=True)
class Planned:
    mutation: Mutation
    steps: Sequence[Step] = ()
    refusal: Refusal | None = None
    weight: int = 0
    """Of its patches, as `effort.weigh` gives it."""


@dataclass(frozen=True)
class Stop:
    decided: int = 0
    """How many were decided. The rest is about the next one, which was rolled back."""
    step: int | None = None
    """The step that failed. One past the last stands for the deferred constraints."""
    verdict: str | None = None
    """What our own code found, if it stopped the loop."""
    differs: Sequence[bool] | None = None
    """With the verdict "conflict", for each of the step's fields."""
    error: psycopg.Error | None = None


async def run_batch(
    access: Access,
    batch: Sequence[Planned],
    previous: Mutation | None,
    seconds: float,
    connection: Connection,
) -> Stop:
    """It begins only if `previous` is decided, and after `seconds` begins no further mutation."""
    weight = sum(planned.weight for planned in batch)
    loop = await in_a_thread_if_large(weight, _loop, access, batch, previous, seconds)
    reports: list[list[Any]] = [[]]

    def hear(notice: Diagnostic) -> None:
        if notice.sqlstate == _PROGRESS:
            reports.append(msgspec.json.decode(notice.message_primary or ""))

    connection.add_notice_handler(hear)
    try:
        await connection.execute(loop)
    except psycopg.Error as error:
        if connection.broken or error.sqlstate is None:
            raise
        return replace(Stop(*reports[-1]), error=error)
    finally:
        connection.remove_notice_handler(hear)
    return Stop(*reports[-1])


def _loop(
    access: Access, batch: Sequence[Planned], previous: Mutation | None, seconds: float
) -> Composed:
    repertoire = Repertoire(step.shape for planned in batch for step in planned.steps)
    mutations = [_as_json(planned, repertoire) for planned in batch]
    code = _LOOP.format(
        batch=quoted(msgspec.json.encode(mutations).decode()),
        previous_writer=None if previous is None else writer_id(previous.writer),
        previous_number=None if previous is None else previous.number,
        seconds=seconds,
        settings=set_locally(access.settings, WRITING),
        shapes=repertoire.cases(),
    )
    return as_block(code)


def _as_json(planned: Planned, repertoire: Repertoire) -> dict[str, Any]:
    mark = {"writer": writer_id(planned.mutation.writer), "number": planned.mutation.number}
    if planned.refusal is not None:
        return mark | {"refusal": write_refusal(planned.refusal)}
    return mark | {"steps": [repertoire.as_json(step) for step in planned.steps]}

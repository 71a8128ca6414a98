"""Sending planned mutations to the server as one loop, and hearing where it stopped.

A round trip for each statement is several times slower. A stored procedure would be too, as it
could not know the columns, and so would plan each statement anew. So the loop is a DO block, with
static SQL for just the shapes in hand. That takes no parameters: its values are one JSON constant.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg.errors import Diagnostic
from psycopg.sql import SQL, Composed

from localsync._postgres.access import WRITING, Access, set_locally
from localsync._postgres.pool import Connection
from localsync._postgres.refusals import write_refusal
from localsync._postgres.statements import as_block, quoted, statement
from localsync._postgres.steps import Shape, Step, code_of
from localsync._postgres.writers import writer_id
from localsync._values.mutations import Mutation, Refusal

T = TypeVar("T")

_LARGE = 2000
_LOOP = statement("push/loop")
_PROGRESS = "LS000"


@dataclass(frozen=True)
class Planned:
    mutation: Mutation
    steps: Sequence[Step] = ()
    refusal: Refusal | None = None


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
    size = sum(len(planned.steps) for planned in batch)
    loop = await in_a_thread_if_large(size, _loop, access, batch, previous, seconds)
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


async def in_a_thread_if_large(size: int, function: Callable[..., T], *args: Any) -> T:
    """For work on so many patches or steps, which must not stall a gateway's other requests."""
    return await asyncio.to_thread(function, *args) if size > _LARGE else function(*args)


def _loop(
    access: Access, batch: Sequence[Planned], previous: Mutation | None, seconds: float
) -> Composed:
    shapes: dict[Shape, int] = {}
    mutations = [_as_json(planned, shapes) for planned in batch]
    cases = (
        SQL("WHEN {} THEN\n{}").format(number, code_of(each)) for each, number in shapes.items()
    )
    code = _LOOP.format(
        batch=quoted(msgspec.json.encode(mutations).decode()),
        previous_writer=None if previous is None else writer_id(previous.writer),
        previous_number=None if previous is None else previous.number,
        seconds=seconds,
        settings=set_locally(access.settings, WRITING),
        shapes=SQL("\n").join(cases),
    )
    return as_block(code)


def _as_json(planned: Planned, shapes: dict[Shape, int]) -> dict[str, Any]:
    """It numbers the shapes that are new."""
    mark = {"writer": writer_id(planned.mutation.writer), "number": planned.mutation.number}
    if planned.refusal is not None:
        return mark | {"refusal": write_refusal(planned.refusal)}
    steps = [[shapes.setdefault(step.shape, len(shapes)), *step.values] for step in planned.steps]
    return mark | {"steps": steps}

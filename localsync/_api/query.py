"""The queries that users build and run."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from localsync._api.live import Live
from localsync._live.live import LiveQuery
from localsync._live.running import RunningQuery
from localsync._query.expressions import Expr
from localsync._query.nodes import Node
from localsync._query.pipeline import Pipeline
from localsync._query.ranks import Term
from localsync._query.results import hand_out, hand_out_all
from localsync._query.sources import Plan

T = TypeVar("T")
How: TypeAlias = Literal["inner", "left", "right", "full"]
_CHUNK = 2000  # rows copied between two turns of the event loop


class Queryable(Generic[T]):
    """The steps and the reads that a collection and a query share."""

    _pipeline: Pipeline

    def where(self, expr: Expr) -> Query[T]:
        """The rows for which `expr` is true."""
        return Query(self._pipeline.where(expr))

    def select(self, /, **exprs: Expr) -> Query[dict[str, Any]]:
        """For each row, a dict of these values. A missing field gives None."""
        return Query(self._pipeline.select(exprs))

    def distinct(self) -> Query[T]:
        """The first of each set of equal rows."""
        return Query(self._pipeline.distinct())

    def order_by(self, *terms: Expr | Term) -> Query[T]:
        """Sort by expressions, or by their `.asc()` or `.desc()`. Ties go by key."""
        return Query(self._pipeline.order_by(terms))

    def offset(self, n: int) -> Query[T]:
        """Skip the first `n` rows. With no `order_by`, the order is by key."""
        return Query(self._pipeline.window("offset", n))

    def limit(self, n: int) -> Query[T]:
        """Keep the first `n` rows. With no `order_by`, the order is by key."""
        return Query(self._pipeline.window("limit", n))

    def group_by(self, /, **exprs: Expr) -> Grouping:
        """Gather the rows for which these values are equal. `agg` comes next."""
        return Grouping(self._pipeline, self._pipeline.nodes(exprs, "group_by"))

    def agg(self, /, **aggregates: Expr) -> Query[dict[str, Any]]:
        """One row of aggregates over all the rows."""
        return Query(self._pipeline.aggregate({}, aggregates))

    def join(
        self, other: Queryable[Any], on: Expr, how: How = "inner", name: str | None = None
    ) -> Query[dict[str, Any]]:
        """Pair rows on equalities. A row is then `{store name: row or None}`.

        `on` is written in those terms, and `name` renames the new side.
        """
        if not isinstance(other, Queryable):
            raise TypeError(f"join takes a collection or a query, not {other!r}")
        return Query(self._pipeline.join(other._pipeline, on, how, name))

    def all(self) -> list[T]:
        """The rows, from memory."""
        running = self._run_from_memory()
        return hand_out_all(running.rows(), typed=running.typed)

    def first(self) -> T | None:
        """The first row, from memory, or None."""
        return next(iter(self.limit(1).all()), None)

    def count(self) -> int:
        """The number of rows, from memory."""
        return len(self._run_from_memory())

    @asynccontextmanager
    async def live(self) -> AsyncIterator[Live[T]]:
        """Keep the result current, whichever process changes it, until the block is left."""
        query = LiveQuery(self._pipeline)
        try:
            await query.open()
            yield Live(query)
        finally:
            query.end(None)

    async def wait(self) -> list[T]:
        """The rows, as soon as there are any."""
        query = LiveQuery(self._pipeline)
        try:
            await query.open()
            async for rows in query.results():
                if rows:
                    return rows
            raise query.why_ended()
        finally:
            query.end(None)

    async def explain(self) -> Plan:
        """Run the query, and tell how it found its rows."""
        with closing(RunningQuery(self._pipeline)) as running:
            await running.load(explain=True)
        return running.plan()

    def _run_from_memory(self) -> RunningQuery:
        running = RunningQuery(self._pipeline)
        running.run_from_memory()
        return running


class Query(Queryable[T]):
    """An immutable pipeline: each step sees the rows of the step before."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def __repr__(self) -> str:
        steps = ", ".join(step[0] for step in self._pipeline.steps) or "all rows"
        return f"<localsync.Query on {self._pipeline.name!r}: {steps}>"

    async def fetch(self) -> list[T]:
        """The rows. It loads what it must, so it works in every mode."""
        with closing(RunningQuery(self._pipeline)) as running:
            await running.load()
        found = running.rows()
        rows: list[T] = []
        for start in range(0, len(found), _CHUNK):
            if start:
                await asyncio.sleep(0)
            rows += map(hand_out, found[start : start + _CHUNK])
        return rows


class Grouping:
    """Groups that wait for their aggregates."""

    def __init__(self, pipeline: Pipeline, by: dict[str, Node]) -> None:
        self._pipeline = pipeline
        self._by = by

    def agg(self, /, **aggregates: Expr) -> Query[dict[str, Any]]:
        """For each group, a row of its values and these aggregates."""
        return Query(self._pipeline.aggregate(self._by, aggregates))

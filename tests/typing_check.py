"""Never run: `make lint` has mypy check that users get these types."""

from dataclasses import dataclass
from typing import Any, assert_type

import localsync
from localsync import Collection, F, Write


@dataclass
class Todo:
    id: int
    text: str


async def use() -> None:
    async with localsync.connect("app") as db:
        todos = assert_type(await db.collection("todos", schema=Todo), Collection[Todo])
        assert_type(db.collection("plain")[1], dict[str, Any])
        assert_type(todos[1], Todo)
        assert_type(todos.insert(Todo(1, "milk")), Write[Todo])
        assert_type(await todos.update(1, lambda todo: assert_type(todo, Todo)), Todo)
        assert_type(await db.transaction(lambda: len(todos)), int)
        todos.subscribe(lambda changes: assert_type(changes[0].row, Todo | None))

        query = todos.where(F.text.lower().startswith("m") & (F.stats.count == 3))
        assert_type(query.all(), list[Todo])
        assert_type(query.order_by(F.id.desc(nulls="first")).first(), Todo | None)
        assert_type(await query.select(text=F.text).fetch(), list[dict[str, Any]])
        async with query.live() as live:
            async for rows in live:
                assert_type(rows, list[Todo])

        todos.insert("milk")  # type: ignore[arg-type]
        F.text.lower("extra")  # type: ignore[call-arg]

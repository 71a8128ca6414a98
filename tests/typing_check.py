"""Never run: `make lint` has mypy and pyright check that users get these types.

Each `type: ignore` marks a wrong use, and both checkers fail if it stops being an error.
"""

# pyright: reportUnnecessaryTypeIgnoreComment=true

import asyncio
from dataclasses import dataclass
from typing import Any, TypedDict, assert_type

import localsync
from localsync import MISSING, Collection, Database, Expr, F, Index, Live, Query, Write, blocking


@dataclass
class Todo:
    id: int
    text: str


class Note(TypedDict):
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


async def dicts_on_a_typed_collection(todos: Collection[Todo]) -> None:
    row = {"id": 1, "text": "milk"}
    assert_type(await todos.insert(row), Todo)
    assert_type(await todos.put({"id": 1, "text": "milk"}), Todo)
    assert_type(await todos.update(1, {"text": MISSING}, default={"text": ""}), Todo)
    todos.update(1, lambda todo: assert_type(todo, Todo), default=Todo(1, ""))
    todos.put_many([row, Todo(2, "tea")])
    todos.put_many({"id": n, "text": "milk"} for n in range(3))
    todos.replace([row])
    assert_type(todos.get(1), Todo | None)
    assert_type(todos.get(1, default="none"), Todo | str)

    todos.put_many(["milk"])  # type: ignore[list-item]
    todos.replace(Todo(1, "milk"))  # type: ignore[arg-type]
    todos.update(1, "milk")  # type: ignore[arg-type]
    todos.update(1, lambda todo: todo.title)  # type: ignore[attr-defined]
    todos.update(1, {}, default="milk")  # type: ignore[arg-type]


async def other_schemas() -> None:
    notes = localsync.memory_collection("notes", schema=Note)
    assert_type(await notes.put({"id": 1, "text": "milk"}), Note)
    assert_type(await notes.update(1, {"text": "tea"}), Note)
    assert_type(localsync.memory_collection("plain"), Collection[dict[str, Any]])


async def closing(db: Database) -> None:
    db.close()
    await db.close()
    await asyncio.create_task(db.close())
    assert_type(await asyncio.create_task(localsync.connect("app")), Database)
    db.flush()  # type: ignore[unused-coroutine]


async def names(todos: Collection[Todo]) -> None:
    assert_type(F.id > 1, Expr)
    assert_type(todos.index(F.id), Index)
    assert_type(todos.put(Todo(1, "milk")).done(), bool)
    assert_type(localsync.__version__, str)
    async with assert_type(todos.limit(1), Query[Todo]).live() as live:
        assert_type(live, Live[Todo])


def migrate(upgrade: blocking.Upgrade) -> None:
    assert_type(upgrade.old_version, int)
    assert_type(upgrade.rows("todos"), list[dict[str, Any]])
    upgrade.transform("todos", lambda row: assert_type(row, dict[str, Any]))


def use_blocking() -> None:
    with blocking.connect("app", version=1, on_upgrade=migrate) as db:
        assert_type(db, blocking.Database)
        todos = db.collection("todos", schema=Todo, indexes=[F.text], unique=["text", ("a", "b")])
        assert_type(todos, blocking.Collection[Todo])
        assert_type(db.collection("plain", expires="until")[1], dict[str, Any])
        assert_type(todos[1], Todo)
        assert_type(todos.get(1), Todo | None)
        assert_type(todos.get(1, default="none"), Todo | str)
        assert_type(list(todos.values()), list[Todo])
        assert_type(todos.export(), list[Todo])
        with db.transaction(meta={"user": 7}):
            assert_type(todos.insert(Todo(1, "milk")), Todo)
            assert_type(todos.put({"id": 1, "text": "milk"}), Todo)
            assert_type(todos.update(1, lambda todo: assert_type(todo, Todo)), Todo)
            todos.put_many([{"id": 1, "text": "milk"}, Todo(2, "tea")])

        query = assert_type(todos.where(F.id > 1).order_by(F.id), blocking.Query[Todo])
        assert_type(query.after(query.first()).all(), list[Todo])
        assert_type(query.wait(timeout=1), list[Todo])
        assert_type(query.update({"text": MISSING}), list[Todo])
        assert_type(query.delete(), list[Todo])
        assert_type(query.select(text=F.text).first(), dict[str, Any] | None)
        assert_type(todos.group_by(text=F.text).agg(n=F.id.count()), blocking.Query[dict[str, Any]])
        joined = todos.join(db.collection("plain"), on=F.todos.id == F.plain.id)
        assert_type(joined.all(), list[dict[str, Any]])
        assert_type(db.info(), localsync.DatabaseInfo)

        todos.insert("milk")  # type: ignore[arg-type]
        todos.update(1, lambda todo: todo.title)  # type: ignore[attr-defined]
        db.transaction(meta="mine")  # type: ignore[arg-type]
        query.live()  # type: ignore[attr-defined]
    assert_type(blocking.delete_database("app"), bool)
    assert_type(blocking.list_databases(), list[localsync.DatabaseInfo])
    localsync.conect("app")  # type: ignore[attr-defined]

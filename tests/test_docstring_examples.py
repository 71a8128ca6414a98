"""Every example in a docstring runs, given the few names that examples take for granted."""

import ast
import asyncio
import inspect
import re
import textwrap
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pytest

import localsync
import localsync.http  # here, since an example runs on the event loop
import localsync.replication
from localsync import blocking
from tests import shop

PACKAGE = Path(localsync.__file__).parent
IMPORTED = {"asyncio": asyncio, "dataclass": dataclass, "date": date, "timedelta": timedelta}
IMPORTED |= {"localsync": localsync, "F": localsync.F}
TODOS = [
    {"id": 1, "text": "milk", "done": False, "votes": 5, "project": "home"},
    {"id": 2, "text": "tea", "done": True, "votes": 0, "project": "work"},
]
BLOCKING = {PACKAGE / "blocking.py", *PACKAGE.glob("_blocking/**/*.py")}


def examples(paths):
    """They are read from the source, since some docstrings exist only for type checkers."""
    for path in sorted(paths):
        text = path.read_text("utf-8")
        for block in re.finditer(r"(?ms)^ +```python\n(.*?)^ +```", text):
            line = text.count("\n", 0, block.start()) + 1
            example = textwrap.dedent(block[1])
            marks = [pytest.mark.postgres] if uses_postgres(example) else []
            yield pytest.param(example, id=f"{path.name}:{line}", marks=marks)


def takes_for_granted(example, name):
    """Whether it uses this variable, and does not set it."""
    nodes = [node for node in ast.walk(ast.parse(example)) if isinstance(node, ast.Name)]
    return {type(node.ctx) for node in nodes if node.id == name} == {ast.Load}


def uses_postgres(example):
    return shop.needs_a_server(example) or takes_for_granted(example, "server")


@pytest.fixture
def shop_database(example, request, monkeypatch):
    """`postgresql:///shop`, with the tables `products` and `sales`, if the example needs it."""
    if not uses_postgres(example):
        yield
        return
    cluster = request.getfixturevalue("shared_cluster")
    shop.lead_examples_to(cluster, example, monkeypatch)
    cluster.create_database("shop")
    cluster.execute(shop.TABLES, database="shop")
    yield
    cluster.drop_database("shop")


async def add_replication(example, names, closing):
    """Give `server`, `remote` and `replication` to an example that takes them for granted."""
    if uses_postgres(example):
        from localsync.postgres import Postgres, Table

        names.update(Postgres=Postgres, Table=Table)
    if takes_for_granted(example, "server"):
        names["server"] = await closing.enter_async_context(Postgres("postgresql:///shop"))
        await names["server"].install(["products", Table("sales", scope="shop")])
    if takes_for_granted(example, "remote") or takes_for_granted(example, "replication"):
        names["remote"] = localsync.replication.MemoryRemote()
    if takes_for_granted(example, "replication"):
        replicating = names["db"].replicate(names["remote"], [names["todos"]])
        names["replication"] = await closing.enter_async_context(replicating)


async def run(example, names):
    code = compile(example, "<example>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    result = eval(code, names)
    if inspect.iscoroutine(result):
        await result


@pytest.mark.parametrize("example", list(examples(set(PACKAGE.rglob("*.py")) - BLOCKING)))
async def test_the_example_runs(example, shop_database, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with localsync.connect("examples") as db, AsyncExitStack() as closing:
        names = IMPORTED | {"db": db}
        for store in ("todos", "files", "orders", "users"):
            names[store] = await db.collection(store)
        await names["todos"].put_many(TODOS)
        await add_replication(example, names, closing)

        async def in_an_upgrade(upgrade):
            await upgrade.put_many("todos", TODOS)
            await upgrade.put_many("seats", [{"id": 1, "row": "F", "number": 12}])
            await run(example, names | {"upgrade": upgrade})

        if re.search(r"(?m)^await upgrade\.", example):
            await (await localsync.connect("old", version=1, on_upgrade=in_an_upgrade)).close()
        else:
            await run(example, names)
        if names["db"] is not db:  # the example opened one of its own
            await names["db"].close()


@pytest.mark.parametrize("example", list(examples(BLOCKING)))
def test_the_blocking_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with blocking.connect("examples") as db:
        names = IMPORTED | {"blocking": blocking, "db": db, "todos": db.collection("todos")}
        names["todos"].put_many(TODOS)
        exec(example, names)
        names["db"].close()  # the example may have opened one of its own

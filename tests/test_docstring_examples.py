"""Every example in a docstring runs, given the few names that examples take for granted."""

import ast
import asyncio
import inspect
import re
import textwrap
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pytest

import localsync

PACKAGE = Path(localsync.__file__).parent
IMPORTED = {"asyncio": asyncio, "dataclass": dataclass, "date": date, "timedelta": timedelta}
IMPORTED |= {"localsync": localsync, "F": localsync.F}
TODOS = [
    {"id": 1, "text": "milk", "done": False, "votes": 5, "project": "home"},
    {"id": 2, "text": "tea", "done": True, "votes": 0, "project": "work"},
]


def examples():
    """They are read from the source, since some docstrings exist only for type checkers."""
    for path in sorted(PACKAGE.rglob("*.py")):
        text = path.read_text("utf-8")
        for block in re.finditer(r"(?ms)^ +```python\n(.*?)^ +```", text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[1]), id=f"{path.name}:{line}")


async def run(example, names):
    code = compile(example, "<example>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    result = eval(code, names)
    if inspect.iscoroutine(result):
        await result


@pytest.mark.parametrize("example", list(examples()))
async def test_the_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with localsync.connect("examples") as db:
        names = IMPORTED | {"db": db}
        for store in ("todos", "files", "orders", "users"):
            names[store] = await db.collection(store)
        await names["todos"].put_many(TODOS)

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

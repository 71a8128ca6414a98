"""A rerun sees its variables as they were bound at the call, and changes none of the program's.

An on-demand collection runs each update of a row that it has not loaded later, once it has the
row. So whatever is rebound between the call and the await is rebound before that run.
"""

import ast
import asyncio
import functools
import gc
import textwrap
import threading
import weakref
from types import FunctionType

import pytest

ROWS = 3


@pytest.fixture
async def todos(db):
    todos = await db.collection("todos", mode="on-demand")
    await todos.put_many({"id": key} for key in range(ROWS))
    return todos


async def run_program(source, *, scope="global", **given):
    """Run a program as `python -m asyncio` does, or as the body of a function. Give its variables.

    The same source thus has globals in one scope, and cells in the other.
    """
    source = textwrap.dedent(source).replace("OUTER", scope)
    if scope == "nonlocal":
        body = textwrap.indent(source, "    ")
        source = f"async def main():\n{body}\n    return locals()\nglobals().update(await main())"
    namespace = {"__name__": "program", "asyncio": asyncio, "functools": functools, **given}
    code = compile(source, "<program>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    await FunctionType(code, namespace)()
    return namespace


@pytest.fixture(params=["global", "nonlocal"])
def run(request, db, todos):
    return functools.partial(run_program, scope=request.param, db=db, todos=todos)


# Each defines an `edit` that sets the row's rank to the variable `i`.
EDITS = {
    "lambda": "edit = lambda row: row.update(rank=i)",
    "comprehension": "edit = lambda row: row.update(rank=[i for _ in 'a'][0])",
    "generator": "edit = lambda row: row.update(rank=sum(i for _ in 'a'))",
    "inner function": "edit = lambda row: row.update(rank=(lambda: lambda: i)()())",
    "inner class": """
        def edit(row):
            class Inner:
                rank = i
            assert Inner.__module__ == "program"
            row["rank"] = Inner.rank
    """,
    "inner variable of the same name": """
        def edit(row):
            def other():
                i = 0
                def add():
                    nonlocal i
                    i += 1
                add()
            other()
            row["rank"] = i
    """,
    "attribute of the same name": """
        def edit(row):
            edit.i = None
            row["rank"] = i
    """,
    "helpers": """
        def inner(): return i
        def outer(): return inner()
        def edit(row): row["rank"] = outer()
    """,
    "recursion": """
        def even(n): return odd(n - 1) if n else i
        def odd(n): return even(n - 1)
        def edit(row, again=True):
            return edit(row, False) if again else row.update(rank=even(4))
    """,
    "defaults": """
        def edit(row, field="rank", *, plus=0): row[field] = i + plus
    """,
    "helper as a default": """
        def edit(row, rank=lambda: i): row["rank"] = rank()
    """,
    "helper as a keyword's default": """
        def edit(row, *, rank=lambda: i): row["rank"] = rank()
    """,
    "partial": """
        def set_field(field, row, plus): row[field] = i + plus
        edit = functools.partial(set_field, "rank", plus=0)
    """,
    "helpers in a partial": """
        def average(one, row, other): row["rank"] = (one() + other()) // 2
        edit = functools.partial(average, lambda: i, other=lambda: i)
    """,
    "subclass of partial": """
        class Setter(functools.partial):
            def __call__(self, row): row[self.field] = super().__call__()
        edit = Setter(lambda: i)
        edit.field = "rank"
    """,
    "bound method": """
        class Base:
            def field(self): return self.name
        class Ranker(Base):
            name = "rank"
            def edit(self, row): row[super().field()] = i
        edit = Ranker().edit
    """,
    "decorated": """
        import contextlib
        @contextlib.contextmanager
        def nothing(): yield
        @nothing()
        def edit(row): row["rank"] = i
    """,
    "import": """
        def edit(row):
            import math
            row["rank"] = math.floor(i)
    """,
}


@pytest.mark.parametrize("name", EDITS)
async def test_a_rerun_sees_the_loop_variable_of_its_call(run, todos, name):
    loop = """
        writes = []
        for i in range(3):
            writes.append(todos.update(i, edit))
        i = 99
        await asyncio.gather(*writes)
    """
    after = await run(textwrap.dedent(EDITS[name]) + textwrap.dedent(loop))
    assert await todos.export() == [{"id": key, "rank": key} for key in range(ROWS)]
    assert after["i"] == 99


async def test_each_run_of_a_transaction_sees_the_variables_of_its_call(run, todos):
    after = await run("""
        seen = []
        def body():
            seen.append(rank)
            key = 0
            while key is not None:  # each row names the next, so each costs a run
                key = todos[key].get("next")
            todos.update(0, lambda row: row.update(rank=rank))
        await todos.put_many([{"id": 0, "next": 1}, {"id": 1, "next": 2}])
        rank = "at the call"
        write = db.transaction(body)
        rank = "later"
        await write
    """)
    assert len(after["seen"]) > 2
    assert set(after["seen"]) == {"at the call"}
    assert (await todos.fetch(0))["rank"] == "at the call"


async def test_a_rerun_calls_the_helper_of_its_call(run):
    after = await run("""
        def helper(): return "old"
        write = todos.update(0, lambda row: row.update(by=helper()))
        def helper(): return "new"
        row = await write
    """)
    assert (after["row"]["by"], after["helper"]()) == ("old", "new")


async def test_a_variable_deleted_after_the_call_is_seen_and_stays_deleted(run):
    after = await run("""
        rank = 1
        write = todos.update(0, lambda row: row.update(rank=rank))
        del rank
        row = await write
    """)
    assert after["row"]["rank"] == 1
    assert "rank" not in after


async def test_a_variable_unbound_at_the_call_is_unbound_in_a_rerun(todos):
    write = todos.update(0, lambda row: row.update(rank=rank))
    rank = 1
    with pytest.raises(NameError, match="rank"):
        await write
    assert rank == 1


async def test_the_program_never_sees_an_old_value_during_a_rerun(run):
    after = await run("""
        class Program:
            def look(self): return rank
        rank = "old"
        write = todos.update(0, lambda row: row.update(own=rank, others=Program().look()))
        rank = "new"
        row = await write
    """)
    assert after["row"] == {"id": 0, "own": "old", "others": "new"}


def in_another_thread(function):
    """Call it there, and wait. A rerun that does this holds still while the thread works."""
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


async def test_another_thread_loses_no_assignment_during_a_rerun(run, no_blocking_calls):
    no_blocking_calls.deactivate()
    after = await run(
        """
        class Program:
            def vote(self):
                OUTER votes
                votes += 1
        def edit(row):
            row["votes"] = votes
            in_another_thread(Program().vote)
        votes = 0
        write = todos.update(0, edit)
        votes += 10
        row = await write
        """,
        in_another_thread=in_another_thread,
    )
    assert (after["row"]["votes"], after["votes"]) == (0, 11)


COUNTERS = {
    "itself": """
        def edit(row):
            OUTER last
            last += 1
            row.update(number=last, rank=i)
    """,
    "a helper": """
        def advance():
            OUTER last
            last += 1
        def edit(row):
            advance()
            row.update(number=last, rank=i)
    """,
    "an inner function": """
        def edit(row):
            def advance():
                OUTER last
                last += 1
            advance()
            row.update(number=last, rank=i)
    """,
}


@pytest.mark.parametrize("assigner", COUNTERS)
async def test_a_variable_that_the_function_assigns_is_not_pinned(run, assigner):
    loop = """
        last, writes = 0, []
        for i in range(3):
            writes.append(todos.update(i, edit))
        i, last = 99, 100
        rows = await asyncio.gather(*writes)
    """
    after = await run(textwrap.dedent(COUNTERS[assigner]) + textwrap.dedent(loop))
    assert [(row["rank"], row["number"]) for row in after["rows"]] == [(0, 101), (1, 102), (2, 103)]
    assert after["last"] == 103


async def test_a_rerun_sees_a_global_that_a_method_has_just_assigned(todos):
    after = await run_program(
        """
        class Counter:
            def advance(self):
                global last
                last += 1
        def edit(row):
            Counter().advance()
            row["number"] = last
        last = 0
        write = todos.update(0, edit)
        last = 100
        row = await write
        """,
        todos=todos,
    )
    assert (after["row"]["number"], after["last"]) == (101, 101)


async def test_a_variable_that_a_method_assigned_in_one_run_is_not_pinned_in_the_next(run):
    after = await run("""
        class Counter:
            def advance(self):
                OUTER last
                last += 1
        def body():
            before = last
            Counter().advance()
            todos[0]
            return before, last
        last = 0
        write = db.transaction(body)
        last = 100
        result = await write
    """)
    assert after["result"] == (100, 101)


async def test_what_a_rerun_assigns_reaches_the_program_at_once(run):
    after = await run("""
        class Program:
            def add(self):
                OUTER total
                total += 10
        def edit(row):
            OUTER total, doomed
            total += step
            Program().add()
            total += step
            del doomed
            raise ValueError
        total, step, doomed = 0, 1, "here"
        write = todos.update(0, edit)
        step = 1000
        await asyncio.gather(write, return_exceptions=True)
    """)
    gc.collect()  # what the rerun left behind must not assign anything as it goes
    assert (after["total"], after["step"]) == (12, 1000)
    assert "doomed" not in after


async def test_a_rerun_reaches_the_real_module_through_globals(todos):
    after = await run_program(
        """
        def edit(row):
            globals()["made"] = rank
            row["made"] = globals().get("made")
        rank = 1
        write = todos.update(0, edit)
        rank = 2
        row = await write
        """,
        todos=todos,
    )
    assert (after["row"]["made"], after["made"], after["rank"]) == (1, 1, 2)


async def test_helpers_keep_their_attributes_and_the_unaffected_their_identity(run):
    after = await run("""
        def unaffected(): pass
        def affected():
            affected.calls += 1
            return rank
        affected.calls, known = 0, [unaffected]
        rank = 1
        write = todos.update(0, lambda row: row.update(rank=affected(), same=unaffected in known))
        rank = 2
        row = await write
    """)
    assert after["row"] == {"id": 0, "rank": 1, "same": True}
    assert after["affected"].calls == 1


async def test_an_error_names_the_users_function(todos):
    def forgets_to_await(row):
        return todos.fetch(0)

    with pytest.raises(TypeError, match=r"forgets_to_await.* returned a coroutine"):
        await todos.update(0, forgets_to_await)


async def test_a_settled_write_lets_go_of_the_old_values(todos):
    class Rank:
        value = 1

    rank = Rank()
    old = weakref.ref(rank)
    write = todos.update(0, lambda row: row.update(rank=rank.value))
    rank = None
    assert (await write)["rank"] == 1
    del write
    await todos.put({"id": 1})
    gc.collect()
    assert old() is None

"""What a program does, and what another does meanwhile. Together they reach all of the engine.

Each write sets a field of its own, its *mark*, and nothing removes a mark. So the file shows at the
end just which writes were stored.
"""

from collections.abc import Callable
from typing import NamedTuple

from localsync import F
from tests.gates import HeldHandler, Rejected


class Story(NamedTuple):
    program: Callable
    """A generator function. Anything may happen at a `yield`, unless it names the next events."""
    others: list[str]
    """Another program's commits, in order."""
    keeps_lock: bool = True


def edit(store, mark, where="key = 1"):
    return f"UPDATE {store} SET value = json_set(value, '$.{mark}', 1) WHERE {where};"


LOSE_THE_LOG = "DELETE FROM _localsync_log WHERE seq < (SELECT max(seq) FROM _localsync_log);"
HIDE_THE_LOG = "ALTER TABLE _localsync_log RENAME TO hidden;"
RETURN_THE_LOG = "ALTER TABLE hidden RENAME TO _localsync_log;"
DROP_A_TRIGGER = "DROP TRIGGER _localsync_update_a;"


def stale_commits(world):
    """Writes and a scan that build on one another, beside a load."""
    a, b = world.a, world.db.collection("b")
    world.read(b.preload())
    world.update(a, 1)
    world.update(b, 1)
    yield
    world.update(a, 1)
    world.update_first(a)
    world.update(a, 2)
    yield
    world.read(world.db.refresh())
    world.update(a, 1)


def handlers(world):
    """A rejection under other writes, and a closure that finds one still with its handler."""
    a = world.a
    first = world.update_with_handler(a, 1)
    second = world.update_with_handler(a, 1, early=True)
    world.update_first(a)
    yield
    second.end(approve=False)  # too late, as it has accepted
    first.end(approve=False)
    yield
    world.update(a, 1)
    world.update_with_handler(world.db.collection("b"), 2)
    yield
    yield
    world.db.close()


def late_closure(world):
    """A write is stale after its connection has closed, and a handler's write changes nothing."""
    world.update(world.a, 2)
    world.attempt(lambda: world.db.transaction(lambda: len(world.a), on_write=HeldHandler()))
    yield ["run commit", "report commit", "run read", "report read", "program"]
    world.update(world.a, 1)
    world.db.close()
    yield ["foreign commit"]


def on_demand(world):
    """A live query and then a stream, on rows that are not in memory."""
    big = world.db.collection("big", mode="on-demand", indexes=[F.n])
    world.watch_query(big.where(F.n < 3).order_by(F.n), big)
    yield
    world.update(big, 10)
    world.read(big.fetch(11))
    yield
    yield
    world.watch_changes(big)
    world.update(big, 1)
    yield
    world.attempt(lambda: world.db.transaction(lambda: clear_and_think_better(big)))


def clear_and_think_better(rows):
    """It needs every row, and stores nothing."""
    rows.clear()
    raise Rejected


def queries_on_demand(world):
    """Transactions query and count a store that memory lacks, while its first rows change."""
    big = world.db.collection("big", mode="on-demand")
    world.update_first(big)
    world.attempt(lambda: world.db.transaction(big.query().count))
    for query in (big.where(F.n < 2), big.where(F.n < 3)):
        world.attempt(lambda query=query: world.db.transaction(query.all))
    yield
    handler = world.update_first(big, handler=HeldHandler())
    world.update(big, 1)
    yield
    world.update(big, 21)
    handler.end()
    yield
    world.update_first(big)


def latecomer(world):
    """A collection starts while a commit is under way, whose news then lacks its rows."""
    yield ["foreign commit", "program"]
    world.update(world.a, 1)
    yield ["run commit", "program"]
    world.read(world.db.collection("b").preload())
    yield ["report commit"]
    world.update(world.a, 1)


def replacements(world):
    """Whole stores, a new one, and a collection that closes."""
    big = world.db.collection("big", mode="on-demand")
    world.watch_query(big.order_by(F.n).limit(2), big)
    world.replace(world.a)
    yield
    world.replace(big)
    new = world.db.collection("new")
    world.update(new, 1)
    yield
    world.read(new.close())


def refusals(world):
    """The file refuses one write of a shared commit, and for a while cannot be followed."""
    world.update(world.a, 1)
    world.update(world.a, 2, mark="refused")
    world.update(world.a, 2)
    yield
    world.update(world.a, 3)


def inserts_in_a_row(world):
    """They ride with one another, beside writes that run again or are refused."""
    world.insert(world.a, 50, 51, 52)
    yield
    world.update(world.a, 1)
    world.insert(world.a, 53, 54)
    world.update(world.a, 54)
    yield
    world.insert(world.a, 55, 56)
    world.update(world.a, 2, mark="refused")
    world.insert(world.a, 57, 58)


def dropped_trigger(world):
    """A catch-up finds that a change went unlogged, and puts the trigger back."""
    yield ["foreign commit", "run catch-up", "report catch-up"]
    world.update(world.a, 1)
    yield
    world.read(world.db.refresh())


def overtaken(world):
    """Both programs keep writing one row, and a catch-up gets ahead of a stale commit's news."""
    big = world.db.collection("big", mode="on-demand")
    world.watch_query(big.where(F.n < 3).order_by(F.n), big)
    yield ["foreign commit", "run catch-up", "program"]
    world.update(world.a, 1)
    world.update(big, 10)
    yield ["run commit", "foreign commit", "report catch-up", "run catch-up", "report catch-up"]
    world.update(world.a, 1)
    world.update(big, 10)
    yield
    world.update_first(world.a)


OVERTAKEN = Story(
    overtaken,
    [edit("a", f"theirs{i}") + edit("big", f"theirs{i}", "key IN (1, 10)") for i in range(4)],
    keeps_lock=False,
)

STORIES = [
    Story(stale_commits, [edit("a", "theirs1") + edit("b", "theirs1"), edit("a", "theirs2")]),
    Story(handlers, [edit("a", "theirs1"), edit("a", "theirs2", "true")]),
    Story(
        on_demand,
        [
            edit("big", "theirs1", "true"),
            edit("big", "theirs2", "true"),
            edit("big", "theirs3") + edit("a", "theirs3") + LOSE_THE_LOG,
        ],
    ),
    Story(
        queries_on_demand,
        [
            edit("big", "theirs1"),
            edit("big", "theirs2", "true"),
            edit("big", "theirs3") + edit("a", "theirs3") + LOSE_THE_LOG,
        ],
    ),
    Story(latecomer, [edit("b", "theirs1"), edit("a", "theirs2")]),
    Story(late_closure, [edit("a", "theirs1", "true")]),
    Story(replacements, [edit("b", "theirs1")]),
    Story(refusals, [edit("a", "theirs1"), HIDE_THE_LOG, RETURN_THE_LOG]),
    Story(inserts_in_a_row, [edit("a", "theirs1"), edit("a", "theirs2", "true")]),
    Story(dropped_trigger, [DROP_A_TRIGGER + edit("a", "theirs1"), edit("a", "theirs2")]),
    OVERTAKEN,
]

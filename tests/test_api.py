"""The public names and their arguments. Programs rely on each, so this list may only grow."""

import asyncio
import dataclasses
import inspect
import pickle
import re
import traceback
import typing
from pathlib import Path

import pytest

import localsync
import localsync.http
import localsync.replication
from localsync import Database, F, Index, Live, Proposal, Query, Upgrade, blocking
from localsync._api.memory import SourceBatch
from localsync._operations.queries.steps import Grouping

OWNERS = {"db": Database, "collection": localsync.Collection, "query": Query, "live": Live}
OWNERS |= {"index": Index, "sync": localsync.Sync, "batch": SourceBatch}
OWNERS |= {"proposal": Proposal, "upgrade": Upgrade, "write": localsync.Write}
OWNERS |= {"grouping": Grouping, "replication": localsync.replication.Replication}
OWNERS |= {"memory": localsync.replication.MemoryRemote, "remote": localsync.replication.Remote}
OWNERS |= {"http": localsync.http.Http}
OWNERS |= {"blocking.db": blocking.Database, "blocking.collection": blocking.Collection}
OWNERS |= {"blocking.query": blocking.Query, "blocking.upgrade": blocking.Upgrade}
MODULES = [localsync, localsync.replication, localsync.http, blocking]
QUERIES = {localsync.Collection: Query, blocking.Collection: blocking.Query}

EXPECTED = """
localsync.AlreadyCommittedError: LocalSyncError
localsync.Blockers: pids foreign
localsync.Change: collection kind key row previous fields
localsync.Collection
localsync.ConflictError: LocalSyncError
localsync.ConnectionClosedError: LocalSyncError
localsync.CorruptDatabaseError: StorageError
localsync.DatabaseInfo: name path version size stores
localsync.DatabaseNotFoundError: LocalSyncError
localsync.DuplicateKeyError: LocalSyncError
localsync.F
localsync.InvalidRowError: LocalSyncError ValueError
localsync.KeyNotFoundError: LocalSyncError KeyError
localsync.LocalSyncError: Exception
localsync.LockTimeoutError: LocalSyncError TimeoutError
localsync.MISSING
localsync.NotReadyError: LocalSyncError
localsync.Plan: index examined sql sqlite_plan
localsync.RejectedError: LocalSyncError
localsync.RemoteBlockedError: LocalSyncError
localsync.StorageError: LocalSyncError
localsync.Sync
localsync.UniqueError: DuplicateKeyError
localsync.VersionError: LocalSyncError
localsync.Write
localsync.WrongContextError: LocalSyncError RuntimeError
localsync.Database; localsync.Expr; localsync.Index; localsync.Live; localsync.Proposal
localsync.Query; localsync.Upgrade
localsync.connect(name, *, directory=None, version=None, on_upgrade=None, create=True,
    durability='full', timeout=30.0)
localsync.count()
localsync.deep_equals(a, b, *, strict=False)
localsync.delete_database(name, *, directory=None, timeout=None, on_blocked=None)
localsync.list_databases(*, directory=None)
localsync.memory_collection(name, *, key='id', schema=None, indexes=(), source=None, on_write=None,
    unique=None, expires=None)
localsync.restore_database(name, path, *, directory=None, timeout=None, on_blocked=None)
localsync.track_changes(row, edit)
db.name; db.path; db.version; db.close_reason
db.collection(name, *, key=None, schema=None, indexes=(), mode='eager', on_write=None, unique=None,
    expires=None)
db.transaction(fn, *, on_write=None, meta=None)
db.replicate(remote, collections, *, merge=None, identity=None, poll=5.0)
db.refresh(); db.flush(); db.info(); db.backup(path); db.close(); db.wait_closed()
collection.name; collection.status; collection.error
collection.get(key, default=None); collection.keys(); collection.values(); collection.items()
collection.preload(); collection.fetch(key); collection.export(); collection.close()
collection.is_pending(key); collection.query(); collection.index(expr)
collection.subscribe(listener, *, committed=False, initial=False); collection.on_status(listener)
collection.changes(*, committed=False, initial=False)
collection.insert(row); collection.put(row); collection.put_many(rows)
collection.update(key, edit, *, default=None); collection.delete(key, *, missing_ok=False)
collection.clear(); collection.replace(rows)
query.where(expr); query.select(**exprs); query.distinct(); query.order_by(*terms)
query.offset(n); query.limit(n); query.group_by(**exprs); query.agg(**aggregates)
grouping.agg(**aggregates)
query.join(other, on, how='inner', name=None)
query.all(); query.first(); query.count(); query.fetch(); query.wait(); query.explain()
query.after(row); query.update(edit); query.delete()
query.live(); live.rows; live.subscribe(listener)
index.equal(value); index.any_of(values); index.take(n, after=..., reverse=False)
index.range(*, gte=..., gt=..., lte=..., lt=...)
sync.batch(); sync.mark_ready(); sync.mark_error(error)
batch.put(row); batch.delete(key); batch.truncate(*, mark_ready=True)
proposal.accept(); write.done()
upgrade.stores(); upgrade.rows(store); upgrade.put_many(store, rows, key=None)
upgrade.transform(store, edit); upgrade.rename_store(old, new); upgrade.drop_store(name)
upgrade.set_rules(store, *, unique=None, expires=None)
localsync.replication.MemoryRemote; localsync.replication.Remote; localsync.replication.Replication
localsync.replication.Mutation: writer number id patches at version meta
localsync.replication.Page: rows removed cursor more reset decided
localsync.replication.Patch: store key kind checked set add expect
localsync.replication.Pull: stores cursor writers version
localsync.replication.Refusal: code message store key fields
localsync.replication.Rejection: mutation refusal at rows
localsync.replication.ReplicationStatus: state loaded unsent rejected synced_at error
replication.status; replication.on_status(listener); replication.wait_loaded(); replication.sync()
replication.confirm(write); replication.unsent(limit=100); replication.unsent_keys(collection)
replication.withdraw(mutation); replication.rejections(); replication.dismiss(rejection)
replication.retry(rejection, *, force=False); replication.reload(); replication.close()
remote.push(mutations); remote.pull(request)
memory.rows; memory.offline; memory.put(store, row, *, key='id'); memory.delete(store, key)
memory.push(mutations); memory.pull(request); memory.wait(request)
localsync.http.Http; localsync.http.gateway(remote_for)
http.push(mutations); http.pull(request); http.wait(request); http.close()
localsync.blocking.Collection; localsync.blocking.Database; localsync.blocking.Query
localsync.blocking.Upgrade
localsync.blocking.connect(name, *, directory=None, version=None, on_upgrade=None, create=True,
    durability='full', timeout=30.0)
localsync.blocking.delete_database(name, *, directory=None, timeout=None, on_blocked=None)
localsync.blocking.list_databases(*, directory=None)
localsync.blocking.restore_database(name, path, *, directory=None, timeout=None, on_blocked=None)
blocking.db.name; blocking.db.path; blocking.db.version; blocking.db.transaction(*, meta=None)
blocking.db.collection(name, *, key=None, schema=None, indexes=(), unique=None, expires=None)
blocking.db.info(); blocking.db.backup(path); blocking.db.close()
blocking.collection.name; blocking.collection.get(key, default=None); blocking.collection.keys()
blocking.collection.values(); blocking.collection.items(); blocking.collection.export()
blocking.collection.query(); blocking.collection.insert(row); blocking.collection.put(row)
blocking.collection.put_many(rows); blocking.collection.update(key, edit, *, default=None)
blocking.collection.delete(key, *, missing_ok=False); blocking.collection.clear()
blocking.collection.replace(rows)
blocking.query.where(expr); blocking.query.select(**exprs); blocking.query.distinct()
blocking.query.order_by(*terms); blocking.query.offset(n); blocking.query.limit(n)
blocking.query.group_by(**exprs); blocking.query.agg(**aggregates)
blocking.query.join(other, on, how='inner', name=None); blocking.query.after(row)
blocking.query.all(); blocking.query.first(); blocking.query.count(); blocking.query.explain()
blocking.query.wait(timeout=None); blocking.query.update(edit); blocking.query.delete()
blocking.upgrade.stores(); blocking.upgrade.rows(store); blocking.upgrade.transform(store, edit)
blocking.upgrade.put_many(store, rows, key=None); blocking.upgrade.rename_store(old, new)
blocking.upgrade.drop_store(name); blocking.upgrade.set_rules(store, *, unique=None, expires=None)
"""


def public_members():
    members = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in MODULES
        for name in module.__all__
    }
    for label, owner in OWNERS.items():
        for name, member in inspect.getmembers(owner):
            shared = owner in QUERIES and member is getattr(QUERIES[owner], name, None)
            if not name.startswith("_") and not shared:
                members[f"{label}.{name}"] = member
    return members


def describe(member):
    if inspect.isfunction(member):
        parameters = inspect.signature(member).parameters.values()
        bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        return str(inspect.Signature(bare))
    if isinstance(member, type) and issubclass(member, Exception):
        return ": " + " ".join(base.__name__ for base in member.__bases__)
    if isinstance(member, type) and dataclasses.is_dataclass(member):
        assert member.__dataclass_params__.frozen
        return ": " + " ".join(field.name for field in dataclasses.fields(member))
    return ""


def test_the_public_names_and_signatures_are_these():
    expected = re.split("\n|; ", EXPECTED.strip().replace("\n    ", " "))
    assert {name + describe(each) for name, each in public_members().items()} == set(expected)
    for module in MODULES:
        names = {name for name, each in vars(module).items() if not inspect.ismodule(each)}
        assert {name for name in names if name[0] != "_"} == set(module.__all__)


def test_the_version_is_there_and_a_star_import_leaves_the_importers_own():
    assert re.fullmatch(r"\d+\.\d+\.\d+", localsync.__version__)
    importer = {"__version__": "mine"}
    exec("from localsync import *", importer)
    assert importer["__version__"] == "mine"
    assert importer["Database"] is Database


# Docstrings

OPERATORS = ["__getitem__", "__contains__", "__len__", "__iter__", "__await__", "__aiter__"]


def documented():
    """The public names, the classes that users are only handed, and their operators."""
    members = public_members()
    connecting = type(localsync.connect("never-opened"))
    members |= {"Connecting": connecting, "Grouping": Grouping, "SourceBatch": SourceBatch}
    for label, owner in OWNERS.items():
        members |= {f"{label}.{n}": getattr(owner, n) for n in OPERATORS if hasattr(owner, n)}
    return members


def described(member, heading):
    """The names that one section of a docstring lists, in order."""
    section = re.search(rf"(?ms)^{heading}:\n(.*?)(?=^\S|\Z)", inspect.getdoc(member))
    return re.findall(r"(?m)^    \**(\w+): \S", section[1]) if section else []


def test_each_has_a_docstring_of_our_own():
    for name, member in documented().items():
        assert member.__doc__, name
        if inspect.isfunction(member):
            assert member.__module__.startswith("localsync"), f"{name} has an inherited docstring"


def test_each_docstring_describes_exactly_the_arguments():
    for name, member in documented().items():
        if inspect.isfunction(member):
            arguments = [each for each in inspect.signature(member).parameters if each != "self"]
            assert described(member, "Args") == arguments, name


def test_each_error_that_a_docstring_lists_exists():
    for name, member in documented().items():
        for error in described(member, "Raises"):
            assert issubclass(eval(error, vars(localsync).copy()), Exception), name


# Classes by their public names

EXPORTS = [getattr(localsync, name) for name in localsync.__all__]
CLASSES = [each for each in EXPORTS if isinstance(each, type)]
ERRORS = [each for each in CLASSES if issubclass(each, Exception)]
RECORDS = [
    localsync.Blockers((7,), False),
    localsync.Change("todos", "update", 1, {"id": 1}, {"id": 1, "a": 2}, {"a": localsync.MISSING}),
    localsync.DatabaseInfo("app", Path("app.sqlite3"), 2, 4096, {"todos": 1}),
    localsync.Plan("F.votes", 3),
]


def test_classes_show_and_pickle_by_their_public_names():
    for each in CLASSES:
        assert repr(each) == f"<class 'localsync.{each.__name__}'>"
        assert b"localsync._" not in pickle.dumps(each)
    assert repr(localsync.Collection[int]) == "localsync.Collection[int]"


async def test_instances_show_by_their_public_names():
    given = []

    async def keep(argument):
        given.append(argument)

    async def source(sync):
        given.append(sync)
        sync.mark_ready()

    await (await localsync.memory_collection("fed", source=source)).close()
    async with localsync.connect("app", version=1, on_upgrade=keep) as db:
        todos = await db.collection("todos", on_write=keep)
        write = todos.put({"id": 1})
        await write
        async with todos.live() as live:
            instances = [*given, db, todos, write, live, todos.query(), todos.index(F.id)]
    assert len({type(each) for each in instances}) == 9
    for each in instances:
        assert repr(each).startswith(f"<localsync.{type(each).__name__} ")


def test_the_blocking_classes_and_their_instances_show_by_their_public_names():
    given = []
    with blocking.connect("app", version=1, on_upgrade=given.append) as db:
        instances = [*given, db, db.collection("todos"), db.collection("todos").query()]
    for each, name in zip(instances, ["Upgrade", "Database", "Collection", "Query"], strict=True):
        assert repr(each).startswith(f"<localsync.blocking.{name} ")
        assert repr(type(each)) == f"<class 'localsync.blocking.{name}'>"


async def test_a_traceback_names_the_public_class(db):
    with pytest.raises(localsync.KeyNotFoundError) as caught:
        await db.collection("todos").delete(1)
    last_line = traceback.format_exception(caught.value)[-1]
    assert last_line.startswith("localsync.KeyNotFoundError: store 'todos', key 1")


@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_keeps_its_class_and_message_through_pickle(kind):
    copy = pickle.loads(pickle.dumps(kind("what happened")))
    assert (type(copy), str(copy)) == (kind, "what happened")


async def test_errors_keep_their_attributes_through_pickle(db):
    todos = await db.collection("todos")
    with pytest.raises(localsync.InvalidRowError) as invalid:
        todos.put({"id": 1, "file": object()})
    copy = pickle.loads(pickle.dumps(invalid.value))
    assert (copy.store, copy.key, copy.field) == ("todos", 1, "file")

    await localsync.delete_database("app")
    with pytest.raises(localsync.ConnectionClosedError) as closed:
        todos.put({"id": 1})
    copy = pickle.loads(pickle.dumps(closed.value))
    assert (copy.reason, str(copy)) == ("delete", str(closed.value))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
def test_a_record_pickles_and_its_fields_have_types_and_descriptions(record):
    fields = [field.name for field in dataclasses.fields(record)]
    assert pickle.loads(pickle.dumps(record)) == record
    assert list(typing.get_type_hints(type(record))) == fields
    assert described(type(record), "Attributes") == fields


async def test_a_write_is_done_once_it_has_either_outcome(db):
    verdict = asyncio.Event()

    async def handler(proposal):
        await verdict.wait()
        if proposal.changes[0].key == "bad":
            raise PermissionError

    todos = await db.collection("todos", on_write=handler)
    writes = [todos.put({"id": "good"}), todos.put({"id": "bad"})]
    await db.refresh()
    assert [write.done() for write in writes] == [False, False]
    verdict.set()
    with pytest.raises(PermissionError):
        await db.flush()
    assert [write.done() for write in writes] == [True, True]


def test_the_records_of_replication_take_keywords_only_and_describe_their_fields():
    for name in localsync.replication.__all__:
        kind = getattr(localsync.replication, name)
        assert repr(kind) == f"<class 'localsync.replication.{name}'>"
        if dataclasses.is_dataclass(kind):
            fields = dataclasses.fields(kind)
            assert all(field.kw_only for field in fields)
            assert described(kind, "Attributes") == [field.name for field in fields]
